// Graham's preprocessing (Kaggle diabetic retinopathy report, 2015) removes differences between
// cameras. It rescales the retina to a fixed radius r, subtracts the local mean color,
//
//     result = 128 + 4 (image - blur(image, sigma = r / 30)),
//
// and masks pixels beyond 0.9 r with gray, since the blur there includes the black background.
#include <cmath>
#include <numeric>

#include "data/transforms/image_transform.h"

namespace rung {
namespace {

constexpr double gray = 128;
constexpr double amplification = 4;
constexpr double blur_per_radius = 1.0 / 30;
constexpr double mask_radius = 0.9;

// Counts the pixels of the middle row that exceed a tenth of the row's mean brightness.
Index estimate_retina_diameter(const Tensor& image) {
    const Index width = image.get_shape()[1], channels = image.get_shape()[2];
    const TypedPointer row = image.slice_rows(image.get_shape()[0] / 2, 1).elements();
    const Tensor sums(DType::f64, {width});
    const std::span<double> brightness = sums.values<double>();
    for (Index i = 0; i < width * channels; ++i) brightness[i / channels] += row[i];
    const double mean = std::accumulate(brightness.begin(), brightness.end(), 0.0) / double(width);
    const Index bright_count =
        std::ranges::count_if(brightness, [&](double value) { return value > mean / 10; });
    // The upper bound limits the square crop of an image with an extreme aspect ratio.
    return std::min(bright_count > 0 ? bright_count : width, 2 * image.get_shape()[0]);
}

FilterKernel make_gaussian_kernel(Index diameter) {
    const double sigma = blur_per_radius * static_cast<double>(diameter) / 2;
    return {3 * sigma + 1,
            [sigma](double distance) { return std::exp(-0.5 * std::pow(distance / sigma, 2)); }};
}

// Maps a pixel center to [-1, 1].
double normalize_coordinate(Index pixel, Index length) {
    return static_cast<double>(2 * pixel + 1) / static_cast<double>(length) - 1;
}

}  // namespace

Tensor enhance_fundus(const Tensor& image, ImageSize size) {
    const Index diameter = estimate_retina_diameter(image);
    const Index channels = image.get_shape()[2];
    const Tensor square = crop_image(image, (image.get_shape()[1] - diameter) / 2,
                                     (image.get_shape()[0] - diameter) / 2, {diameter, diameter});
    const Tensor resized = resize_image(square, size).to_dtype(DType::f32);
    const Tensor blurred = filter_image(resized, size, make_gaussian_kernel(size.width),
                                        make_gaussian_kernel(size.height));
    const std::span<float> values = resized.values<float>();
    const std::span<float> local_mean = blurred.values<float>();

    const auto max_value = static_cast<int>(std::ranges::max(values));
    const double gain =
        amplification * cache_white_level / compute_white_level(std::max(max_value, 255));
    Tensor result(DType::u8, resized.get_shape());
    const std::span<std::uint8_t> pixels = result.values<std::uint8_t>();
    for (Index i = 0; i < result.get_element_count(); ++i) {
        const double x = normalize_coordinate(i / channels % size.width, size.width);
        const double y = normalize_coordinate(i / channels / size.width, size.height);
        const bool is_inside = x * x + y * y <= mask_radius * mask_radius;
        const double value = is_inside ? gray + gain * (values[i] - local_mean[i]) : gray;
        pixels[i] = std::uint8_t(std::lround(std::clamp(value, 0.0, cache_white_level)));
    }
    return result;
}

}  // namespace rung
