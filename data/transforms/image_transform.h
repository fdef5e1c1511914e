// Converts a decoded image to the stored pixels that the network samples.
#pragma once

#include <functional>
#include <vector>

#include "data/codecs/image.h"

namespace rung {

// Graham's preprocessing of a retinal photograph; see fundus.cpp. Returns a u8 image.
Tensor enhance_fundus(const Tensor& image, ImageSize size);

// Pixels of the window that lie outside `image` are zero.
Tensor crop_image(const Tensor& image, Index left, Index top, ImageSize size);

struct FilterKernel {
    double support;  // the radius, in pixels of the smaller image
    std::function<double(double distance)> compute_weight;
};

// Also accepts f32 images.
Tensor filter_image(const Tensor& image, ImageSize size, const FilterKernel& horizontal,
                    const FilterKernel& vertical);

// Antialiased, with Pillow's bicubic filter.
Tensor resize_image(const Tensor& image, ImageSize size);

// The white level for `sample_images`. 16-bit images are scaled by a gain in their color matrix.
constexpr double cache_white_level = 255;

// `sample_images` takes a 2x3 affine matrix and a 3x4 color matrix per image.
constexpr Index sampling_transform_size = 18;

// Whether `edges` is [left, top, right, bottom] of a nonempty window, as fractions of the image.
bool is_valid_region(const std::vector<double>& edges);

struct PreparedImage {
    Tensor pixels;             // of ImageTransform::stored_size
    int max_value_16bit = -1;  // -1 for an 8-bit source
};

struct ImageTransform {
    ImageSize size;         // of the network input
    ImageSize stored_size;  // in the image cache; larger than `size` if training crops
    std::vector<double> region;
    bool fundus = false;
    int white_level_16bit = 0;  // 0 if the training split has no 16-bit image

    PreparedImage prepare_image(const Tensor& image) const;

    // Returns the factor that maps the image's white level to `cache_white_level`. Throws a data
    // error for a dark 16-bit image if `white_level_16bit` is 0, since its bit depth is ambiguous.
    float compute_gain(int max_value_16bit) const;

    // Writes the sampling transform that maps the full stored image to the network input.
    void write_full_image_transform(float gain, float* transform) const;
};

// Copies `image` into `row` of `cache`, converting grayscale to RGB and u8 to u16 as needed.
void store_image(const Tensor& image, const Tensor& cache, Index row);

}  // namespace rung
