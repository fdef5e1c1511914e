#include "data/schema/column_names.h"

#include <cctype>

#include "data/schema/text.h"

namespace rung {

std::vector<std::string> split_words(std::string_view name) {
    std::vector<std::string> words;
    bool in_word = false;
    for (std::size_t i = 0; i < name.size(); ++i) {
        const auto byte = static_cast<unsigned char>(name[i]);
        const bool is_letter = byte >= 0x80 || std::isalnum(byte) != 0;
        const bool is_case_boundary = i > 0 && is_upper(name[i]) && !is_upper(name[i - 1]);
        if (is_letter && (!in_word || is_case_boundary)) words.emplace_back();
        if (is_letter) words.back() += name[i];
        in_word = is_letter;
    }
    for (std::string& word : words) word = normalize_name(word);
    return words;
}

std::string make_name_key(std::string_view name) {
    std::string key;
    for (const std::string& word : split_words(name)) key += word;
    return key.empty() ? normalize_name(name) : key;
}

std::vector<Index> find_column_indices(const std::vector<std::string>& names,
                                       std::string_view name) {
    std::vector<Index> indices;
    using Normalizer = std::string (*)(std::string_view);  // null compares the exact names
    for (const Normalizer normalize : {Normalizer{}, &normalize_name, &make_name_key}) {
        const std::string expected = normalize ? normalize(name) : "";
        for (Index i = 0; i < std::ssize(names); ++i) {
            const bool is_exact = names[i] == name;
            if (is_exact || (normalize && normalize(names[i]) == expected)) indices.push_back(i);
        }
        // Without punctuation, the numeric names 1.5 and 15 would have the same key.
        if (!indices.empty() || (normalize == &normalize_name && parse_number(name))) break;
    }
    return indices;
}

}  // namespace rung
