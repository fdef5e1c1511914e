// Renders network inputs as 8-bit images, and encodes them as PNG.
#pragma once

#include "data/transforms/preprocessing.h"

namespace rung {

// The network's input for one sample before normalization, u8 [height, width, 3]. It runs the same
// `sample_images` op. `augmentation` is that op's transform; by default, the one used in inference.
Tensor render_network_input(const ImageTransform& transform, const PreparedInputs& inputs,
                            std::int32_t row, Tensor augmentation = {});

// Scales `size` to max(width, height) = `length`, preserving the aspect ratio.
ImageSize scale_to_longer_side(ImageSize size, Index length);

// `image` is u8 [height, width, 1 or 3].
std::string encode_png(const Tensor& image);

}  // namespace rung
