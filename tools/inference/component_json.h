// Configs and model files store a head or a loss as a name, or as an object of "name" and options.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "models/registry/component.h"

namespace rung {

using Json = nlohmann::ordered_json;

Json serialize_component(const ComponentConfig& config);

// Applies the defaults. Throws a config error without a location; the caller adds file and key.
ComponentConfig deserialize_component(const Json& json,
                                      const std::vector<ComponentSchema>& schemas);

}  // namespace rung
