// Feature ablation for a table row: the expected class, minus the expected class with one column
// set to its baseline. The effects are not additive if columns interact.
#pragma once

#include "tools/inference/predictor.h"

namespace rung {

struct ColumnEffect {
    std::string column;
    std::string value;     // as decoded from the model input
    std::string baseline;  // the training mean, or the average over all categories
    double effect = 0;     // in class indices
};

// Sorted by descending magnitude. `features` is f32 [1, features].
std::vector<ColumnEffect> compute_column_effects(const Model& model, Predictor& predictor,
                                                 const Tensor& features);

}  // namespace rung
