#include "data/transforms/image_transform.h"

#include <algorithm>
#include <cmath>

#include "engine/core/error.h"

namespace rung {
namespace {

Tensor crop_region(const Tensor& image, const std::vector<double>& region) {
    const double height = image.get_shape()[0], width = image.get_shape()[1];
    const Index left = std::lround(region[0] * width), top = std::lround(region[1] * height);
    const Index right = std::lround(region[2] * width), bottom = std::lround(region[3] * height);
    return crop_image(image, left, top, {std::max(1L, right - left), std::max(1L, bottom - top)});
}

template <class From, class To>
void copy_pixels(std::span<From> source, std::span<To> target) {
    if (source.size() == target.size()) {
        std::ranges::copy(source, target.begin());
        return;
    }
    for (std::size_t i = 0; i < source.size(); ++i)
        target[3 * i] = target[3 * i + 1] = target[3 * i + 2] = source[i];
}

}  // namespace

bool is_valid_region(const std::vector<double>& edges) {
    return edges.size() == 4 && edges[0] >= 0 && edges[0] < edges[2] && edges[2] <= 1 &&
           edges[1] >= 0 && edges[1] < edges[3] && edges[3] <= 1;
}

Tensor crop_image(const Tensor& image, Index left, Index top, ImageSize size) {
    const Index width = image.get_shape()[1];
    const Index pixel_bytes = image.get_shape()[2] * get_element_size(image.get_dtype());
    Tensor window(image.get_dtype(), {size.height, size.width, image.get_shape()[2]});
    const Index first = std::max<Index>(left, 0);
    const Index count = std::min(left + size.width, width) - first;
    const Index bottom = std::min(top + size.height, image.get_shape()[0]);
    for (Index y = std::max<Index>(top, 0); y < bottom && count > 0; ++y) {
        std::copy_n(image.data() + (y * width + first) * pixel_bytes, count * pixel_bytes,
                    window.data() + ((y - top) * size.width + first - left) * pixel_bytes);
    }
    return window;
}

PreparedImage ImageTransform::prepare_image(const Tensor& image) const {
    const Tensor cropped = region.empty() ? image : crop_region(image, region);
    if (fundus) return {enhance_fundus(cropped, stored_size)};
    PreparedImage prepared{resize_image(cropped, stored_size)};
    if (cropped.get_dtype() == DType::u16) {
        // Measured before resizing, since the bicubic filter overshoots at edges.
        prepared.max_value_16bit = std::ranges::max(cropped.values<std::uint16_t>());
    }
    return prepared;
}

float ImageTransform::compute_gain(int max_value_16bit) const {
    constexpr int max_white_level = 65535;
    if (max_value_16bit < 0) return 1;
    if (white_level_16bit == 0 && max_value_16bit > 0 && max_value_16bit <= max_white_level / 4) {
        throw make_data_error(
            "unknown white level: the 16-bit image's maximum is {}, and the training split has no "
            "16-bit image",
            max_value_16bit)
            .with_hint("Save it with 8 bits, or train on similar files.");
    }
    const int white_level = white_level_16bit > 0 ? white_level_16bit : max_white_level;
    return static_cast<float>(cache_white_level / white_level);
}

void ImageTransform::write_full_image_transform(float gain, float* transform) const {
    const float scale_x = static_cast<float>(stored_size.width) / static_cast<float>(size.width);
    const float scale_y = static_cast<float>(stored_size.height) / static_cast<float>(size.height);
    // Pixel centers are aligned: source + 1/2 = scale * (output + 1/2).
    const float affine[] = {scale_x, 0, (scale_x - 1) / 2, 0, scale_y, (scale_y - 1) / 2};
    const float color[] = {gain, 0, 0, 0, 0, gain, 0, 0, 0, 0, gain, 0};
    std::copy_n(color, std::size(color), std::copy_n(affine, std::size(affine), transform));
}

void store_image(const Tensor& image, const Tensor& cache, Index row) {
    const Tensor slot = cache.slice_rows(row, 1);
    const Index size = image.get_element_count();
    if (slot.get_element_count() != size && slot.get_element_count() != 3 * size) {
        throw make_internal_error("store_image: image {} does not match a row of cache {}",
                                  image.get_type().to_string(), cache.get_type().to_string());
    }
    if (image.get_dtype() == DType::u16) {
        copy_pixels(image.values<std::uint16_t>(), slot.values<std::uint16_t>());
    } else if (cache.get_dtype() == DType::u16) {
        copy_pixels(image.values<std::uint8_t>(), slot.values<std::uint16_t>());
    } else {
        copy_pixels(image.values<std::uint8_t>(), slot.values<std::uint8_t>());
    }
}

}  // namespace rung
