// Named methods for comparisons. Each sets a config's head and loss, and keeps its data, training
// hyperparameters and backbone. The exception is pom, which uses the linear backbone.
#pragma once

#include "tools/config/resolved_config.h"

namespace rung {

// Every name that apply_method accepts, except the HEAD+LOSS form.
std::vector<std::string> get_method_names();

// `method` is a preset, a head with its default loss, HEAD+LOSS, or "config" for no change.
Config apply_method(Config config, const std::string& method);

// Example: "normal on mlp; ot + 0.1 cross_entropy". Includes the non-default options.
std::string describe_method(const ResolvedConfig& resolved);

}  // namespace rung
