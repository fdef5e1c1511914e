#include "tools/explain/column_effects.h"

#include <cmath>

#include "engine/core/format.h"

namespace rung {
namespace {

std::string format_cell_value(const FeatureColumn& column, std::span<const float> cell) {
    if (column.add_indicator && cell.back() != 0) return "(missing)";
    if (column.is_numeric) {
        // Standardization in f32 leaves a rounding error, which would be visible on a value of 0.
        const double value = column.mean + cell[0] * column.standard_deviation;
        return format_text("{:.6g}", std::abs(value) < 1e-6 * std::abs(column.mean) ? 0 : value);
    }
    for (std::size_t i = 0; i < column.categories.size(); ++i)
        if (cell[i] != 0) return column.categories[i];
    return "(missing or new)";
}

// The mean expected class over `copies` copies of the row, each modified by modify_row(copy, row).
double compute_mean_expected_class(Predictor& predictor, const Tensor& features, Index copies,
                                   const auto& modify_row) {
    const PreparedInputs inputs{Tensor(DType::f32, features.get_shape().with_dimension(0, copies))};
    for (Index copy = 0; copy < copies; ++copy) {
        inputs.values.slice_rows(copy, 1).copy_from(features);
        modify_row(copy, inputs.values.slice_rows(copy, 1).values<float>());
    }
    const Tensor probabilities = predictor.compute_probabilities(inputs, make_row_indices(copies));
    double total = 0;
    for (Index copy = 0; copy < copies; ++copy)
        total += compute_expected_class(get_probability_row(probabilities, copy));
    return total / static_cast<double>(copies);
}

}  // namespace

std::vector<ColumnEffect> compute_column_effects(const Model& model, Predictor& predictor,
                                                 const Tensor& features) {
    const double expected =
        compute_mean_expected_class(predictor, features, 1, [](Index, std::span<float>) {});
    std::vector<ColumnEffect> effects;
    Index first = 0;
    for (const FeatureColumn& column : model.preprocessing.get_column_transformer().columns) {
        const Index width = column.get_feature_count();
        // A standardized feature is 0 at its mean.
        const auto set_baseline = [&](Index copy, std::span<float> row) {
            std::ranges::fill(row.subspan(first, width), 0.0F);
            if (copy < std::ssize(column.categories)) row[first + copy] = 1;
        };
        const Index copies = std::max<Index>(1, std::ssize(column.categories));
        effects.push_back(
            {column.name, format_cell_value(column, features.values<float>().subspan(first, width)),
             column.is_numeric ? format_text("{:.4g}", column.mean)
                               : format_text("any of {}", copies),
             expected - compute_mean_expected_class(predictor, features, copies, set_baseline)});
        first += width;
    }
    std::ranges::stable_sort(effects, std::greater(),
                             [](const ColumnEffect& entry) { return std::abs(entry.effect); });
    return effects;
}

}  // namespace rung
