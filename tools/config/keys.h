// The key table, which drives parsing, help text, config.json and docs/config.md.
#pragma once

#include "tools/config/binding.h"
#include "tools/config/config.h"

namespace rung {

struct ConfigKey {
    std::string name;
    Binding binding;
    std::string help;
    std::string default_text;  // describes a default that is not a constant
};

// The keys refer to the fields of `config`, which must outlive them.
std::vector<ConfigKey> bind_config_keys(Config& config);

}  // namespace rung
