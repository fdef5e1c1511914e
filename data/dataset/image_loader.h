// Decodes listed images into the rows of an image cache, for training and for prediction.
#pragma once

#include "data/readers/sample_manifest.h"
#include "data/transforms/image_transform.h"

namespace rung {

struct ImageMetadata {
    std::uint64_t hash = 0;  // of the file's bytes
    ImageSize size{0, 0};    // before resizing
    int max_value_16bit = -1;
};

using ImageResult = std::expected<ImageMetadata, Diagnostic>;

// The smallest cache type that can store these images, according to their headers.
TensorType compute_image_cache_type(std::span<const ImageSource> images,
                                    const ImageTransform& transform, int threads);

std::vector<ImageResult> decode_images_into(const Tensor& cache,
                                            std::span<const ImageSource> images,
                                            const ImageTransform& transform, int threads);

void report_clipped_images(std::vector<std::string>& diagnostics, Index count, int white_level);

}  // namespace rung
