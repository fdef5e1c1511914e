#include "data/schema/split.h"

#include <utility>

#include "data/schema/convert_options.h"
#include "data/schema/text.h"

namespace rung {

const char* to_string(Split split) {
    constexpr const char* names[] = {"train", "validation", "test", "unused"};
    return names[std::to_underlying(split)];
}

std::optional<Split> parse_split(std::string_view name) {
    std::string word = normalize_name(name);
    for (const std::string_view suffix : {"set", "data", "images"}) {
        if (!word.ends_with(suffix)) continue;
        word.resize(word.size() - suffix.size());
        word.resize(word.find_last_not_of("_- ") + 1);
    }
    if (word == "train" || word == "training") return Split::train;
    if (word == "test" || word == "testing") return Split::test;
    for (const std::string_view alias : {"validation", "val", "valid", "validate", "dev"})
        if (word == alias) return Split::validation;
    return std::nullopt;
}

std::string make_group_key(std::string_view cell) {
    return ConvertOptions().normalize_category(cell);
}

}  // namespace rung
