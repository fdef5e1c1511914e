// All command output passes through these functions. They escape control characters in names from
// input files, and report a failed write to standard output as an error.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace rung {

// Set on every rank except rank 0.
void set_silent_mode(bool silent);

// Human-readable text on standard output, with a final newline.
void print_result(std::string_view text);
void print_json(const nlohmann::ordered_json& result);
// Raw bytes on standard output. Control characters are escaped only on a terminal.
void print_stdout_bytes(std::string_view bytes);
// Progress, warnings and errors on standard error, with a final newline.
void print_message(std::string_view text);

// A line on standard error that the next print overwrites. A no-op without a terminal.
void print_status(std::string_view text);
bool has_terminal();

using TextRows = std::vector<std::vector<std::string>>;

// Left-aligns the first column and right-aligns the others.
std::string format_table(const TextRows& rows);

}  // namespace rung
