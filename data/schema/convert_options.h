#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace rung {

// How the cells of one table convert to numbers, categories and missing values.
struct ConvertOptions {
    std::vector<std::string> missing_values;  // in addition to empty, ?, NA, N/A and NaN
    bool decimal_comma = false;

    bool is_missing(std::string_view cell) const;
    // Returns NaN for a non-numeric or missing cell.
    double parse_cell_number(std::string_view cell) const;
    // The result is independent of number formatting and letter case.
    std::string normalize_category(std::string_view cell) const;
};

}  // namespace rung
