// Regular expressions (ECMAScript syntax) over image paths.
#pragma once

#include <functional>
#include <optional>
#include <string>

namespace rung {

// Returns the first capture group of the first match, or the whole match if the pattern has no
// group. Throws an `invalid_config` error if matching exceeds the step limit.
using PathPattern = std::function<std::optional<std::string>(const std::string& path)>;

// `key` is the config key, and the location in errors.
PathPattern compile_pattern(const std::string& pattern, const std::string& key,
                            bool needs_group = true);

}  // namespace rung
