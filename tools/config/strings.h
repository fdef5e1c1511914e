// String utilities for messages.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace rung {

std::string join_strings(const std::vector<std::string>& strings, std::string_view separator);

// The first of `candidates` that has the minimum edit distance to `text`.
std::string find_closest_match(std::string_view text, const std::vector<std::string>& candidates);

// Quotes `text`, if necessary, so that a POSIX shell parses it as one argument.
std::string quote_shell_argument(const std::string& text);

}  // namespace rung
