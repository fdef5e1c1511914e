// Saliency maps of image models: a variant of Grad-CAM (Selvaraju et al., 2017).
#pragma once

#include "engine/graph/backend.h"
#include "tools/inference/model_file.h"

namespace rung {

struct SaliencyMap {
    // f32 [height, width] of the network input, in [-1, 1]. Positive pixels increase the expected
    // class, and negative pixels decrease it.
    Tensor values;
    ImageSize feature_map_size;  // before upsampling
    Index peak_x = 0;
    Index peak_y = 0;

    float get_peak_value() const {
        return values.values<float>()[peak_y * values.get_shape()[1] + peak_x];
    }
};

// `stage` indexes the backbone's feature maps, in [0, stage_count); other values are an argument
// error. Later stages have higher-level features, lower resolution and larger receptive fields.
SaliencyMap compute_saliency_map(const Model& model, Backend& backend, const PreparedInputs& inputs,
                                 std::int32_t row, int stage);

// The image next to a grayscale copy with the saliency overlaid: red if positive, blue if negative.
Tensor render_saliency_overlay(const Tensor& image, const SaliencyMap& map);

}  // namespace rung
