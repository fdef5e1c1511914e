#include "tools/inference/component_json.h"

#include <nlohmann/json.hpp>

#include "data/schema/text.h"
#include "engine/core/error.h"

namespace rung {

static OptionValue parse_option(const std::string& name, const Json& json) {
    if (json.is_number()) return json.get<double>();
    if (json.is_string()) {
        const auto text = json.get<std::string>();
        if (const auto number = parse_number(text)) return *number;
        return text;
    }
    try {
        return json.get<ClassMatrix>();
    } catch (const Json::type_error&) {
        throw make_config_error(
            "option {} must be a number, a string or a matrix of numbers, got type {}",
            quote_text(name), json.type_name());
    }
}

Json serialize_component(const ComponentConfig& config) {
    if (config.options.empty()) return config.name;
    Json json = {{"name", config.name}};
    for (const auto& [key, option] : config.options) {
        std::visit([&](const auto& value) { json[key] = value; }, option);
    }
    return json;
}

ComponentConfig deserialize_component(const Json& json,
                                      const std::vector<ComponentSchema>& schemas) {
    const Json& name = json.is_object() && json.contains("name") ? json["name"] : json;
    if (!name.is_string()) {
        throw make_config_error(
            R"(expected a name such as "{0}" or an object such as {{"name": "{0}"}}, got type {1})",
            schemas.front().name, name.type_name());
    }
    ComponentConfig config{normalize_name(name.get<std::string>())};
    if (json.is_object()) {
        for (const auto& [key, value] : json.items()) {
            if (key != "name") config.options[key] = parse_option(key, value);
        }
    }
    return apply_defaults(config, schemas);
}

}  // namespace rung
