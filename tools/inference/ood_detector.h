// Out-of-distribution (OOD) detection: the Mahalanobis distance of a short descriptor of an input.
//
// An image's descriptor has the mean activation of each channel of an early feature map, which
// encodes color, edges and texture. Deeper layers discard all but the grade, and miss even an
// inverted image. Means carry no spatial information, so a coarse brightness grid is appended.
//
// A table row's descriptor has one value per column. A column with non-negative training values
// contributes its logarithm, where a wrong unit is the same offset at any magnitude. A categorical
// column contributes whether the category is known.
#pragma once

#include "tools/inference/input_binder.h"

namespace rung {

// Global average pooling of BackboneOutput::ood_feature_map. Returns f32 [batch, channels].
Value pool_ood_features(Graph& graph, Value feature_map);

struct OodInputs {
    const PreparedInputs& inputs;
    RowIndices rows;
    const Tensor& ood_features;  // from `pool_ood_features`, for `rows`; null for a table
};

OodDetector fit_ood_detector(const Model& model, const OodInputs& training);

// Returns f32 [rows]; a score above 1 is out of distribution. Allocates only tensors.
Tensor compute_ood_scores(const Model& model, const OodInputs& batch);

}  // namespace rung
