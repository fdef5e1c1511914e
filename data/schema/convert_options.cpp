#include "data/schema/convert_options.h"

#include <algorithm>

#include "data/schema/text.h"

namespace rung {

bool ConvertOptions::is_missing(std::string_view cell) const {
    cell = trim_whitespace(cell);
    if (cell.empty() || cell == "?") return true;
    if (cell.size() <= 3 && (cell[0] == 'n' || cell[0] == 'N')) {
        const std::string name = normalize_name(cell);
        if (name == "na" || name == "n/a" || name == "nan") return true;
    }
    return !missing_values.empty() &&
           std::ranges::contains(
               missing_values, normalize_category(cell),
               [&](const std::string& value) { return normalize_category(value); });
}

double ConvertOptions::parse_cell_number(std::string_view cell) const {
    const double number = parse_number_or_nan(cell, decimal_comma);
    for (const std::string& value : missing_values) {
        if (parse_number_or_nan(value, false) == number) return NAN;
    }
    return number;
}

std::string ConvertOptions::normalize_category(std::string_view cell) const {
    // Longer numeric codes could round to the same double.
    constexpr std::size_t max_digits = 15;
    if (cell.size() > max_digits) return normalize_name(cell);
    const auto number = parse_number(cell, decimal_comma);
    return number ? format_number(*number) : normalize_name(cell);
}

}  // namespace rung
