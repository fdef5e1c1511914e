// One cell's contribution to its row's features and hash. Shared by the column-wise encoding of
// tables and the cell-wise encoding of single rows.
#pragma once

#include <algorithm>
#include <bit>

#include "data/transforms/column_transformer.h"
#include "engine/core/random.h"

namespace rung {

struct EncodedCell {
    std::uint64_t value_hash = 0;     // independent of the cell's formatting
    std::int32_t feature_index = -1;  // within its column's features; -1 if it sets none
    float feature_value = 1;

    // `features` points to the first feature of the column with index `column`.
    void add_to_row(float* features, std::uint64_t& hash, std::size_t column) const {
        if (feature_index >= 0) features[feature_index] = feature_value;
        hash = std::rotl(hash, 7) + Random(value_hash + column).next_uint64();
    }
};

constexpr std::uint64_t missing_value_hash = ~std::uint64_t{0};

inline EncodedCell encode_number(const FeatureColumn& column, double number) {
    const double standardized = (number - column.mean) / column.standard_deviation;
    const double value = std::clamp(standardized, -max_standardized_value, max_standardized_value);
    return {std::bit_cast<std::uint64_t>(number), 0, static_cast<float>(value)};
}

// Throws a data error for a non-numeric cell in a numeric column.
EncodedCell encode_cell(const FeatureColumn& column, std::string_view cell,
                        const ConvertOptions& convert_options);

}  // namespace rung
