// Generates documentation from the key table and the schemas of heads and losses.
#pragma once

#include <string>

namespace rung {

// Plain-text help for the keys whose names contain `substring`.
std::string format_keys_help(const std::string& substring);

// The contents of docs/config.md.
std::string format_config_page();

}  // namespace rung
