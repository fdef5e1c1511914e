#include "models/registry/component.h"

#include <algorithm>
#include <ranges>

#include "engine/core/error.h"

namespace rung {
namespace {

template <class Schema>
const Schema* find_schema_by_name(const std::vector<Schema>& schemas, const std::string& name) {
    const auto found = std::ranges::find(schemas, name, &Schema::name);
    return found == schemas.end() ? nullptr : &*found;
}

template <class Schema>
std::string join_names(const std::vector<Schema>& schemas) {
    return join_alternatives({std::from_range, std::views::transform(schemas, &Schema::name)});
}

std::string format_option_value(const OptionValue& value) {
    if (const auto* number = std::get_if<double>(&value)) return format_text("{}", *number);
    const auto* text = std::get_if<std::string>(&value);
    return text != nullptr ? format_text("\"{}\"", *text) : "a matrix";
}

bool is_value_allowed(const OptionSchema& option, const OptionValue& value) {
    if (const auto* number = std::get_if<double>(&value)) {
        return option.min_value < option.max_value && *number >= option.min_value &&
               *number <= option.max_value;
    }
    const auto* text = std::get_if<std::string>(&value);
    if (text != nullptr) return std::ranges::contains(option.allowed_strings, *text);
    return option.accepts_matrix;
}

}  // namespace

std::string OptionSchema::format_allowed_values() const {
    std::vector<std::string> alternatives = allowed_strings;
    if (min_value < max_value)
        alternatives.push_back(format_text("a number in [{}, {}]", min_value, max_value));
    if (accepts_matrix) alternatives.emplace_back("a matrix with one row per true class");
    return join_alternatives(alternatives);
}

ComponentConfig apply_defaults(const ComponentConfig& config,
                               const std::vector<ComponentSchema>& schemas) {
    const ComponentSchema* schema = find_schema_by_name(schemas, config.name);
    if (schema == nullptr) {
        throw make_config_error("unknown name \"{}\"; expected {}", config.name,
                                join_names(schemas));
    }
    for (const auto& [name, value] : config.options) {
        const OptionSchema* option = find_schema_by_name(schema->options, name);
        if (option == nullptr) {
            throw make_config_error(
                "{} has no option \"{}\"; expected {}", config.name, name,
                schema->options.empty() ? "no options" : join_names(schema->options));
        }
        if (!is_value_allowed(*option, value)) {
            throw make_config_error("option \"{}\" of {} must be {}, got {}", name, config.name,
                                    option->format_allowed_values(), format_option_value(value));
        }
    }
    ComponentConfig resolved = config;
    for (const OptionSchema& option : schema->options)
        resolved.options.try_emplace(option.name, option.default_value);
    return resolved;
}

std::string join_alternatives(const std::vector<std::string>& names) {
    std::string text;
    for (std::size_t i = 0; i < names.size(); ++i) {
        if (i > 0) text += i + 1 == names.size() ? " or " : ", ";
        text += names[i];
    }
    return text;
}

}  // namespace rung
