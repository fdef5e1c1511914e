// A separable filter, as in Pillow: a horizontal pass, rounding, and a vertical pass. Output pixel
// o, centered at c = (o + 1/2) scale, is the mean of source pixels x under the weights
//
//     kernel((x + 1/2 - c) / max(scale, 1)).
//
// The kernel widens as the image shrinks, which prevents aliasing. Pretrained networks are
// sensitive even to the rounding between the passes: without it, ResNet-50's features of X-rays
// have a cosine similarity of only 0.998 with timm's.
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <mdspan>
#include <numeric>

#include "data/transforms/image_transform.h"

namespace rung {
namespace {

// The number of rows that are filtered together, one per SIMD lane.
constexpr Index block_rows = 16;

struct FilterWindow {
    Index first = 0;
    std::span<float> weights;
};

// The window of each output pixel, stored in tensors so that a CachingAllocator can supply them.
class FilterWindowTable {
public:
    FilterWindowTable(Index input_size, Index output_size, const FilterKernel& kernel)
        : bounds_(DType::i32, {output_size, 2}) {
        const double scale = static_cast<double>(input_size) / static_cast<double>(output_size);
        const double filter_scale = std::max(scale, 1.0);
        const double support = kernel.support * filter_scale;
        row_stride_ = std::lround(2 * support) + 2;
        weights_ = Tensor(DType::f32, {output_size, row_stride_});
        for (Index pixel = 0; pixel < output_size; ++pixel) {
            const double center = (static_cast<double>(pixel) + 0.5) * scale;
            get_bounds(pixel)[0] = std::max<Index>(std::lround(center - support), 0);
            get_bounds(pixel)[1] = std::min<Index>(std::lround(center + support), input_size);
            const FilterWindow window = (*this)[pixel];
            for (Index i = 0; i < std::ssize(window.weights); ++i) {
                const double distance = std::abs(double(window.first + i) + 0.5 - center);
                window.weights[i] = float(kernel.compute_weight(distance / filter_scale));
            }
            const double total = std::accumulate(window.weights.begin(), window.weights.end(), 0.0);
            for (float& weight : window.weights) weight = static_cast<float>(weight / total);
        }
    }

    FilterWindow operator[](Index pixel) const {
        float* row = weights_.elements().get_pointer<float>() + pixel * row_stride_;
        return {get_bounds(pixel)[0], {row, row + (get_bounds(pixel)[1] - get_bounds(pixel)[0])}};
    }

private:
    // The first source pixel, and the one past the last.
    std::int32_t* get_bounds(Index pixel) const {
        return bounds_.elements().get_pointer<std::int32_t>() + 2 * pixel;
    }

    Tensor bounds_;
    Tensor weights_;
    Index row_stride_ = 0;
};

template <class Pixel>
Pixel round_to_pixel(float value) {
    if constexpr (std::is_integral_v<Pixel>) {
        value = std::min(std::max(value + 0.5F, 0.0F), float{std::numeric_limits<Pixel>::max()});
    }
    return static_cast<Pixel>(value);
}

// Returns one output value per row of a block. `source` points to the window's first pixel.
std::array<float, block_rows> compute_weighted_sums(const float* source, Index stride,
                                                    const FilterWindow& window) {
    using Vector = float __attribute__((vector_size(16)));
    constexpr Index width = sizeof(Vector) / sizeof(float);
    Vector sums[block_rows / width] = {};
    for (const float weight : window.weights) {
        for (Index i = 0; i < block_rows / width; ++i) {
            Vector values;
            std::memcpy(&values, source + i * width, sizeof values);
            sums[i] += weight * values;
        }
        source += stride;
    }
    return std::bit_cast<std::array<float, block_rows>>(sums);
}

// Resamples each row to `length` and writes it as a column, so two passes cover both axes.
template <class Pixel>
Tensor filter_rows(const Tensor& image, Index length, const FilterKernel& kernel) {
    const Index height = image.get_shape()[0], channels = image.get_shape()[2];
    const Index row_values = image.get_shape()[1] * channels;
    const FilterWindowTable windows(image.get_shape()[1], length, kernel);
    Tensor result(image.get_dtype(), {length, height, channels});
    const std::mdspan input(image.values<Pixel>().data(), height, row_values);
    const std::mdspan output(result.values<Pixel>().data(), length, height, channels);
    const Tensor buffer(DType::f32, {row_values, block_rows});  // [x, channel, row in block]
    float* lanes = buffer.values<float>().data();
    for (Index top = 0; top < height; top += block_rows) {
        const Index rows = std::min(block_rows, height - top);
        for (Index i = 0; i < row_values; ++i) {
            for (Index row = 0; row < rows; ++row)
                lanes[i * block_rows + row] = input[top + row, i];
        }
        for (Index x = 0; x < length; ++x) {
            const FilterWindow window = windows[x];
            for (Index c = 0; c < channels; ++c) {
                const float* source = &lanes[(window.first * channels + c) * block_rows];
                const auto means = compute_weighted_sums(source, channels * block_rows, window);
                for (Index row = 0; row < rows; ++row)
                    output[x, top + row, c] = round_to_pixel<Pixel>(means[row]);
            }
        }
    }
    return result;
}

// Keys' cubic with a = -1/2.
double compute_bicubic_weight(double x) {
    return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? ((-0.5 * x + 2.5) * x - 4) * x + 2 : 0;
}

}  // namespace

Tensor filter_image(const Tensor& image, ImageSize size, const FilterKernel& horizontal,
                    const FilterKernel& vertical) {
    const auto apply_pass = image.get_dtype() == DType::u8    ? filter_rows<std::uint8_t>
                            : image.get_dtype() == DType::u16 ? filter_rows<std::uint16_t>
                                                              : filter_rows<float>;
    return apply_pass(apply_pass(image, size.width, horizontal), size.height, vertical);
}

Tensor resize_image(const Tensor& image, ImageSize size) {
    const ImageSize source_size{image.get_shape()[1], image.get_shape()[0]};
    if (size == source_size) return image;
    const FilterKernel kernel{2, compute_bicubic_weight};
    // Pillow 13 shrinks a tall image's height first, and so rounds it differently.
    const bool is_tall =
        source_size.height - size.height > 2 * std::max<Index>(source_size.width - size.width, 0);
    const Tensor source =
        is_tall ? filter_image(image, {source_size.width, size.height}, kernel, kernel) : image;
    return filter_image(source, size, kernel, kernel);
}

}  // namespace rung
