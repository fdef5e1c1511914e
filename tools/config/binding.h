// Binds a JSON value to a variable, in both directions. Parsers accept every unambiguous spelling:
// quoted numbers, a one-item list without brackets, and lists whose quotes a shell has removed.
#pragma once

#include <algorithm>
#include <filesystem>
#include <functional>
#include <nlohmann/json.hpp>
#include <optional>

#include "data/dataset/split_assignment.h"
#include "tools/inference/component_json.h"

namespace rung {

struct Binding {
    std::string expected_value;  // "an integer in [1, 100]"
    // Returns false if `value` is invalid. Relative paths are resolved against `base_directory`.
    std::function<bool(const Json& value, const std::filesystem::path& base_directory)> read_value;
    std::function<std::optional<Json>()> write_value;  // nullopt if the variable is unset
    bool accepts_null = false;                         // otherwise null selects the default
};

template <class T>
struct ValueParser {
    std::string expected_value;
    std::function<std::optional<T>(const Json&)> parse_value;
};

ValueParser<double> make_number_parser(double min_value, double max_value);
ValueParser<double> make_unbounded_number_parser();
ValueParser<double> make_positive_number_parser();
ValueParser<Index> make_integer_parser(Index min_value, Index max_value);
ValueParser<bool> make_bool_parser();
// Converts a number to its digits, since a column or a class may have a numeric name.
ValueParser<std::string> make_string_parser(const std::string& expected_value);
ValueParser<std::string> make_enum_parser(const std::vector<std::string>& names);

// Accepts an array, a string such as "[a,b]", or a single item.
Json to_json_array(const Json& value);

template <class T>
ValueParser<std::vector<T>> make_list_parser(const ValueParser<T>& item_parser) {
    return {"a list, each item " + item_parser.expected_value,
            [item_parser](const Json& value) -> std::optional<std::vector<T>> {
                std::vector<T> items;
                for (const Json& json : to_json_array(value)) {
                    const std::optional<T> item = item_parser.parse_value(json);
                    if (!item) return std::nullopt;
                    items.push_back(*item);
                }
                return items;
            }};
}

template <class T>
std::optional<Json> to_json_if_set(const T& value) {
    if constexpr (requires { value.has_value(); }) {
        return value ? std::optional(Json(*value)) : std::nullopt;
    } else if constexpr (requires { value.empty(); }) {
        return value.empty() ? std::nullopt : std::optional(Json(value));
    } else {
        return Json(value);
    }
}

template <class Variable, class T>
Binding bind_value(Variable& variable, const ValueParser<T>& parser) {
    return {parser.expected_value,
            [&variable, parser](const Json& value, const std::filesystem::path&) {
                const std::optional<T> parsed = parser.parse_value(value);
                if (parsed) variable = *parsed;
                return parsed.has_value();
            },
            [&variable] { return to_json_if_set(variable); }};
}

template <class Variable>
Binding bind_integer(Variable& variable, Index min_value, Index max_value) {
    return bind_value(variable, make_integer_parser(min_value, max_value));
}

Binding bind_number(double& variable, double min_value, double max_value);
Binding bind_bool(bool& variable);

// `names` are in enumerator order.
template <class Enum>
Binding bind_enum(Enum& variable, const std::vector<std::string>& names) {
    const ValueParser<std::string> parser = make_enum_parser(names);
    return {parser.expected_value,
            [&variable, names, parser](const Json& value, const std::filesystem::path&) {
                const std::optional<std::string> name = parser.parse_value(value);
                if (name) variable = Enum(std::ranges::find(names, *name) - names.begin());
                return name.has_value();
            },
            [&variable, names] { return Json(names[static_cast<std::size_t>(variable)]); }};
}

// Resolves `text` against `base_directory`. Expands `~/`, and accepts backslashes as separators.
std::filesystem::path resolve_path(std::string text, const std::filesystem::path& base_directory);

// Writes an absolute path, so that a saved config is independent of its directory.
Binding bind_path(std::filesystem::path& path);

// A column or {"pattern": REGEX}. With `is_null`, it also accepts null, which sets *is_null.
Binding bind_field_selector(FieldSelector& field, bool* is_null = nullptr);
Binding bind_split(DataOptions& data);
Binding bind_fold(SplitOptions& options);
Binding bind_image_size(std::optional<ImageSize>& size);
Binding bind_weights_source(std::string& source);
Binding bind_head(ComponentConfig& head);
Binding bind_losses(std::vector<ComponentConfig>& losses);

}  // namespace rung
