// Parsing of numbers and names from untrusted text, and escaping for terminals and CSV files.
#pragma once

#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/core/dtype.h"

namespace rung {

constexpr bool is_digit(char character) { return character >= '0' && character <= '9'; }
constexpr bool is_upper(char character) { return character >= 'A' && character <= 'Z'; }

std::string replace_all(std::string_view text, std::string_view from, std::string_view to);

// Removes leading and trailing ASCII whitespace and no-break spaces.
std::string_view trim_whitespace(std::string_view text);

// Trims, converts ASCII to lower case and collapses whitespace, for comparing names.
std::string normalize_name(std::string_view text);

// Parses all of `text` as a finite number. Accepts thousands separators if they are unambiguous.
double parse_number_or_nan(std::string_view text, bool decimal_comma);

inline std::optional<double> parse_number(std::string_view text, bool decimal_comma = false) {
    const double number = parse_number_or_nan(text, decimal_comma);
    return std::isnan(number) ? std::nullopt : std::optional(number);
}

// Returns the shortest text that round-trips: 3.0 gives "3".
std::string format_number(double value);

// Makes `text` safe to print to a terminal.
std::string escape_control_characters(std::string_view text);

// For messages: escapes control characters, truncates to 80 bytes and adds single quotes.
std::string quote_text(std::string_view text);

// "'a', 'b' and 3 more"
std::string quote_list(const std::vector<std::string>& items, Index limit = 12);

// "1 row", "2 rows"
std::string format_count(Index count, std::string_view noun);

// Quotes as CSV requires, and prevents formula injection in spreadsheets with a leading ', which
// `unescape_csv_cell` removes from a parsed cell. Negative numbers are not prefixed.
std::string escape_csv_cell(std::string_view text);
std::string_view unescape_csv_cell(std::string_view cell);

// A non-cryptographic hash. Its values are stored in split.csv and in model files.
std::uint64_t hash_bytes(std::string_view bytes, std::uint64_t seed = 0);

}  // namespace rung
