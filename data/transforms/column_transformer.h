// Converts table cells to features. Numbers are standardized, with mean imputation and a missing
// indicator. Categories are one-hot encoded; an unknown category is all zeros.
#pragma once

#include <cstdint>
#include <span>

#include "data/schema/convert_options.h"
#include "engine/core/diagnostic.h"
#include "engine/core/dtype.h"

namespace rung {

// In standard deviations. Clamping keeps an outlier from overflowing the network's floats.
constexpr double max_standardized_value = 1e4;

struct FeatureColumn {
    std::string name;
    bool is_numeric = true;
    double mean = 0;
    double standard_deviation = 1;
    bool add_indicator = false;           // true if any training cell was missing
    std::vector<std::string> categories;  // sorted results of `normalize_category`

    Index get_feature_count() const {
        return (is_numeric ? 1 : std::ssize(categories)) + (add_indicator ? 1 : 0);
    }
};

Error make_non_numeric_error(std::string_view cell, std::string_view column);

struct ColumnTransformer {
    std::vector<FeatureColumn> columns;

    Index get_feature_count() const;

    // Encodes one cell per column into zero-initialized `features`, and returns a hash of the cell
    // values. Throws a data error for a non-numeric cell in a numeric column.
    std::uint64_t encode_row(std::span<const std::string_view> cells,
                             const ConvertOptions& convert_options, float* features) const;
};

}  // namespace rung
