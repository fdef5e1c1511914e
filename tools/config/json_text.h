// Parses user-written JSON, and formats JSON for files and messages.
#pragma once

#include <filesystem>

#include "tools/inference/component_json.h"

namespace rung {

// The location of an error in a KEY=VALUE override.
inline constexpr char override_location[] = "override";

// Allows comments. A syntax error or a duplicate key throws invalid_config with its location.
Json read_json(const std::filesystem::path& file);

// Parses the value of an override. Text that is not valid JSON becomes a JSON string.
Json parse_json_or_string(const std::string& text);

std::string format_compact_json(const Json& json);

// Compact and limited in length, for messages.
std::string format_truncated_json(const Json& json);

// Indented, with a trailing newline.
std::string format_json_file(const Json& json);

}  // namespace rung
