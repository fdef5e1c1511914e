#include "tools/config/binding.h"

#include <cmath>
#include <sstream>

#include "data/schema/text.h"
#include "engine/core/format.h"
#include "models/heads/head.h"
#include "models/losses/losses.h"

namespace rung {
namespace {

using Path = std::filesystem::path;

std::optional<double> parse_json_number(const Json& value) {
    if (value.is_number()) return value.get<double>();
    if (!value.is_string()) return std::nullopt;
    return parse_number(trim_whitespace(value.get<std::string>()));
}

template <class T, class Predicate>
ValueParser<T> make_constrained_parser(std::string expected_value, Predicate is_valid) {
    return {std::move(expected_value), [is_valid](const Json& value) {
                const std::optional<double> x = parse_json_number(value);
                return x && is_valid(*x) ? std::optional(static_cast<T>(*x)) : std::nullopt;
            }};
}

std::optional<std::string> parse_json_string(const Json& value) {
    if (value.is_string()) return value.get<std::string>();
    if (value.is_number() || value.is_boolean()) return value.dump();
    return std::nullopt;
}

// An omitted fraction keeps its default.
std::optional<SplitFractions> parse_split_fractions(const Json& value) {
    SplitFractions fractions;
    for (const auto& item : value.items()) {
        if (item.value().is_null()) continue;
        const std::optional<double> fraction = make_number_parser(0, 1).parse_value(item.value());
        if (!fraction || (item.key() != "validation" && item.key() != "test")) return std::nullopt;
        (item.key() == "test" ? fractions.test : fractions.validation) = *fraction;
    }
    return fractions.validation + fractions.test < 1 ? std::optional(fractions) : std::nullopt;
}

}  // namespace

ValueParser<double> make_number_parser(double min_value, double max_value) {
    return make_constrained_parser<double>(
        format_text("a number in [{}, {}]", min_value, max_value),
        [=](double x) { return min_value <= x && x <= max_value; });
}

ValueParser<double> make_unbounded_number_parser() { return {"a number", parse_json_number}; }

ValueParser<double> make_positive_number_parser() {
    return make_constrained_parser<double>("a positive number", [](double x) { return x > 0; });
}

ValueParser<Index> make_integer_parser(Index min_value, Index max_value) {
    return make_constrained_parser<Index>(
        format_text("an integer in [{}, {}]", min_value, max_value),
        [=](double x) { return min_value <= x && x <= max_value && x == floor(x); });
}

ValueParser<bool> make_bool_parser() {
    return {"true or false", [](const Json& value) -> std::optional<bool> {
                const std::string text = normalize_name(parse_json_string(value).value_or(""));
                if (text == "true" || text == "yes" || text == "1") return true;
                if (text == "false" || text == "no" || text == "0") return false;
                return std::nullopt;
            }};
}

ValueParser<std::string> make_string_parser(const std::string& expected_value) {
    return {expected_value, parse_json_string};
}

ValueParser<std::string> make_enum_parser(const std::vector<std::string>& names) {
    return {join_alternatives(names), [names](const Json& value) {
                const std::string text = normalize_name(parse_json_string(value).value_or(""));
                return std::ranges::contains(names, text) ? std::optional(text) : std::nullopt;
            }};
}

Json to_json_array(const Json& value) {
    if (value.is_array()) return value;
    const std::string text = value.is_string() ? value.get<std::string>() : "";
    if (!text.starts_with('[') || !text.ends_with(']')) return Json::array({value});
    Json items = Json::array();
    std::istringstream stream(text.substr(1, text.size() - 2));
    for (std::string item; std::getline(stream, item, ',');) items.push_back(trim_whitespace(item));
    return items;
}

Binding bind_number(double& variable, double min_value, double max_value) {
    return bind_value(variable, make_number_parser(min_value, max_value));
}

Binding bind_bool(bool& variable) { return bind_value(variable, make_bool_parser()); }

Path resolve_path(std::string text, const Path& base_directory) {
    const char* home = std::getenv("HOME");
    if (text.starts_with("~/") && home != nullptr) text.replace(0, 1, home);
    if (std::error_code ignored; !std::filesystem::exists(base_directory / text, ignored)) {
        text = trim_whitespace(text);
        std::ranges::replace(text, '\\', '/');
    }
    return base_directory / text;
}

Binding bind_path(Path& path) {
    const auto read_value = [&path](const Json& value, const Path& base_directory) {
        const std::optional<std::string> text = parse_json_string(value);
        if (text) path = text->empty() ? "" : resolve_path(*text, base_directory);
        return text.has_value();
    };
    return {"a path", read_value, [&path] {
                return to_json_if_set(path.empty() ? std::string() : absolute(path).string());
            }};
}

Binding bind_field_selector(FieldSelector& field, bool* is_null) {
    const auto read_value = [&field, is_null](const Json& value, const Path&) {
        field = {};
        if (is_null != nullptr) *is_null = value.is_null();
        if (value.is_null()) return true;
        const bool is_pattern = value.is_object() && value.size() == 1 && value.contains("pattern");
        const std::optional<std::string> text =
            parse_json_string(is_pattern ? value["pattern"] : value);
        if (text) (is_pattern ? field.pattern : field.column) = *text;
        return !field.empty();
    };
    const auto write_value = [&field, is_null]() -> std::optional<Json> {
        if (is_null != nullptr && *is_null) return std::make_optional<Json>(nullptr);
        if (!field.pattern.empty()) return Json{{"pattern", field.pattern}};
        return to_json_if_set(field.column);
    };
    const char* expected_value =
        is_null ? R"(a column, {"pattern": REGEX} or null)" : R"(a column or {"pattern": REGEX})";
    return {expected_value, read_value, write_value, /*accepts_null=*/true};
}

Binding bind_split(DataOptions& data) {
    const auto read_value = [&data](const Json& value, const Path&) {
        const bool is_fraction = make_number_parser(0, 0.999).parse_value(value) > 0.0;
        data.split_fractions = value.is_object() ? parse_split_fractions(value) : std::nullopt;
        data.split_column = is_fraction ? "" : parse_json_string(value).value_or("");
        return data.split_fractions || !data.split_column.empty();
    };
    const auto write_value = [&data]() -> std::optional<Json> {
        if (!data.split_fractions) return to_json_if_set(data.split_column);
        return Json{{"validation", data.split_fractions->validation},
                    {"test", data.split_fractions->test}};
    };
    return {R"(a column, or fractions with a sum below 1, as in {"validation": 0.12, "test": 0.2})",
            read_value, write_value};
}

Binding bind_fold(SplitOptions& options) {
    constexpr Index max_fold_count = 1000;
    const auto read_value = [&options](const Json& value, const Path&) {
        if (!value.is_object() || value.size() != 3) return false;
        Json object = value;  // a missing member reads as null
        const auto count = make_integer_parser(2, max_fold_count).parse_value(object["of"]);
        const auto number = make_integer_parser(1, count.value_or(1)).parse_value(object["number"]);
        const auto split = make_enum_parser({"test", "validation"}).parse_value(object["side"]);
        if (!count || !number || !split) return false;
        options = {0, static_cast<int>(*count), static_cast<int>(*number - 1), *split == "test"};
        return true;
    };
    const auto write_value = [&options]() -> std::optional<Json> {
        if (options.fold_count == 0) return std::nullopt;
        return Json{{"side", options.rotates_test_split ? "test" : "validation"},
                    {"number", options.fold_index + 1},
                    {"of", options.fold_count}};
    };
    return {R"(an object such as {"side": "test" or "validation", "number": 2, "of": 5})",
            read_value, write_value};
}

Binding bind_image_size(std::optional<ImageSize>& size) {
    const auto read_value = [&size](const Json& value, const Path&) {
        const auto size_parser = make_list_parser(make_integer_parser(1, max_network_side));
        const std::optional<std::vector<Index>> extents = size_parser.parse_value(value);
        if (!extents || extents->empty() || extents->size() > 2) return false;
        size = {extents->front(), extents->back()};
        return true;
    };
    const auto write_value = [&size]() -> std::optional<Json> {
        if (!size) return std::nullopt;
        return size->width == size->height ? Json(size->width) : Json{size->width, size->height};
    };
    return {format_text("an integer or [width, height], each in [1, {}]", max_network_side),
            read_value, write_value};
}

Binding bind_weights_source(std::string& source) {
    const auto read_value = [&source](const Json& value, const Path& base_directory) {
        if (!value.is_string()) return false;
        source = value.get<std::string>();
        if (!source.empty() && !source.starts_with("hf:")) {
            source = std::filesystem::absolute(resolve_path(source, base_directory)).string();
        }
        return true;
    };
    return {"a path, or hf:OWNER/NAME", read_value, [&source] { return to_json_if_set(source); }};
}

Binding bind_head(ComponentConfig& head) {
    const auto read_value = [&head](const Json& value, const Path&) {
        head = deserialize_component(value, get_head_schemas());
        return true;
    };
    return {R"(a name, or an object with "name" and options)", read_value,
            [&head] { return serialize_component(head); }};
}

Binding bind_losses(std::vector<ComponentConfig>& losses) {
    const auto read_value = [&losses](const Json& value, const Path&) {
        losses.clear();
        for (const Json& item : to_json_array(value)) {
            losses.push_back(deserialize_component(item, get_loss_schemas()));
        }
        return !losses.empty();
    };
    const auto write_value = [&losses]() -> std::optional<Json> {
        if (losses.empty()) return std::nullopt;
        Json list = Json::array();
        for (const ComponentConfig& loss : losses) list.push_back(serialize_component(loss));
        return losses.size() == 1 ? list[0] : list;
    };
    return {R"(a name, an object with "name" and options, or a list of these)", read_value,
            write_value};
}

}  // namespace rung
