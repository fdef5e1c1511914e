#include "data/transforms/column_transformer.h"

#include "data/schema/text.h"
#include "data/transforms/cell_encoding.h"
#include "engine/core/error.h"

namespace rung {

Error make_non_numeric_error(std::string_view cell, std::string_view column) {
    return make_data_error("{} in numeric column {} is not a plain number", quote_text(cell),
                           quote_text(column))
        .with_hint("Correct the cell, or add it to data.missing if it denotes a missing value.");
}

EncodedCell encode_cell(const FeatureColumn& column, std::string_view cell,
                        const ConvertOptions& convert_options) {
    const double number = column.is_numeric ? convert_options.parse_cell_number(cell) : NAN;
    if (!std::isnan(number)) return encode_number(column, number);
    if (convert_options.is_missing(cell)) {
        const auto indicator_index = static_cast<std::int32_t>(column.get_feature_count()) - 1;
        return {missing_value_hash, column.add_indicator ? indicator_index : -1};
    }
    if (column.is_numeric) throw make_non_numeric_error(cell, column.name);
    const std::string category = convert_options.normalize_category(cell);
    const auto match = std::ranges::lower_bound(column.categories, category);
    const bool is_known = match != column.categories.end() && *match == category;
    return {hash_bytes(category), is_known ? std::int32_t(match - column.categories.begin()) : -1};
}

Index ColumnTransformer::get_feature_count() const {
    Index feature_count = 0;
    for (const FeatureColumn& column : columns) feature_count += column.get_feature_count();
    return feature_count;
}

std::uint64_t ColumnTransformer::encode_row(std::span<const std::string_view> cells,
                                            const ConvertOptions& convert_options,
                                            float* features) const {
    std::uint64_t hash = 0;
    for (std::size_t i = 0; i < columns.size(); ++i) {
        encode_cell(columns[i], cells[i], convert_options).add_to_row(features, hash, i);
        features += columns[i].get_feature_count();
    }
    return hash;
}

}  // namespace rung
