// The affine warp, color transform and normalization of ops/sample_images.h. Adjacent outputs read
// scattered pixels, so the lanes hold the red, green and blue of one pixel instead.
#include "engine/backends/cpu/simd/vector.h"
#include "engine/ops/sample_images.h"

namespace rung::cpu::RUNG_TARGET {
namespace {

using Color = float __attribute__((vector_size(4 * sizeof(float))));
using IntegerColor = int __attribute__((vector_size(4 * sizeof(int))));

template <class Channel, int channels>
class PixelReader {
public:
    explicit PixelReader(const SourceImage& source)
        : pixels_(static_cast<const Channel*>(source.pixels)),
          height_(source.height),
          width_(source.width) {}

    Color sample_bilinear(double x, double y) const {
        // Loading an RGB pixel as four values requires one more pixel to its right.
        if (x >= 0 && y >= 0 && x < width_ - 2 && y < height_ - 1) [[likely]] {
            return interpolate_pixels<true>(x, y, static_cast<Index>(x), static_cast<Index>(y));
        }
        if (!(x > -1 && y > -1 && x < width_ && y < height_)) return Color{};
        // Conversion truncates toward zero, which equals floor only for non-negative values.
        return interpolate_pixels<false>(x, y, static_cast<Index>(x + 1) - 1,
                                         static_cast<Index>(y + 1) - 1);
    }

    bool is_pixel_coordinate(double x, double y) const {
        return x >= 0 && y >= 0 && x < width_ && y < height_ && x == static_cast<Index>(x) &&
               y == static_cast<Index>(y);
    }

    Color read_pixel(Index x, Index y) const {
        return x < width_ - 1 ? load_pixel<true>(x, y) : load_pixel<false>(x, y);
    }

private:
    template <bool inside>
    [[gnu::always_inline]] Color interpolate_pixels(double x, double y, Index left,
                                                    Index top) const {
        const auto x_weight = static_cast<float>(x - left), y_weight = static_cast<float>(y - top);
        if (x_weight == 0 && y_weight == 0) return load_pixel<inside>(left, top);
        const Color a = load_pixel<inside>(left, top), b = load_pixel<inside>(left + 1, top);
        const Color c = load_pixel<inside>(left, top + 1),
                    d = load_pixel<inside>(left + 1, top + 1);
        const Color upper = a + x_weight * (b - a), lower = c + x_weight * (d - c);
        return upper + y_weight * (lower - upper);
    }

    template <bool inside>
    [[gnu::always_inline]] Color load_pixel(Index x, Index y) const {
        if (!inside && (x < 0 || y < 0 || x >= width_ || y >= height_)) return Color{};
        const Channel* pixel = pixels_ + (y * width_ + x) * channels;
        const IntegerColor levels = {pixel[0], pixel[1 % channels], pixel[2 % channels],
                                     pixel[inside && channels == 3 ? 3 : 0]};
        return __builtin_convertvector(levels, Color);
    }

    const Channel* pixels_;
    Index height_, width_;
};

template <class Number>
Color load_color(const Number* first, Index stride) {
    return Color{float(first[0]), float(first[stride]), float(first[2 * stride]), 1};
}

template <class Channel, int channels>
void sample_typed_row(const ImageSampling& sampling, const SourceImage& source, Index y,
                      float* row) {
    const PixelReader<Channel, channels> reader(source);
    const float* warp = source.transform;
    const double x_step = warp[0], x_start = double{warp[1]} * y + warp[2];
    const double y_step = warp[3], y_start = double{warp[4]} * y + warp[5];
    const float* matrix = source.transform + transform_color_offset;
    const auto white = static_cast<float>(sampling.white_level);
    const Color red = load_color(matrix, 4) / white, green = load_color(matrix + 1, 4) / white;
    const Color blue = load_color(matrix + 2, 4) / white, offset = load_color(matrix + 3, 4);
    const Color mean = load_color(sampling.mean, 1), scale = 1 / load_color(sampling.stddev, 1);
    const Color one = Color{} + 1;

    const auto write_pixel = [&](Index x, Color rgb) {
        const Color mixed = relu(offset + rgb[0] * red + rgb[1] * green + rgb[2] * blue);
        const Color result = ((mixed > one ? one : mixed) - mean) * scale;
        RUNG_UNROLL for (int i = 0; i < 3; ++i) row[3 * x + i] = result[i];
    };

    const Index width = sampling.width;
    Index x = 0;
    // Inference only crops or flips, which needs no interpolation.
    if (y_step == 0 && x_step * x_step == 1 && reader.is_pixel_coordinate(x_start, y_start) &&
        reader.is_pixel_coordinate(x_step * (width - 1) + x_start, y_start)) {
        const auto left = static_cast<Index>(x_start), stride = static_cast<Index>(x_step);
        for (; x < width; ++x)
            write_pixel(x, reader.read_pixel(left + stride * x, static_cast<Index>(y_start)));
    }
    for (; x < width; ++x)
        write_pixel(x, reader.sample_bilinear(x_step * x + x_start, y_step * x + y_start));
}

}  // namespace

void sample_row(const ImageSampling& sampling, const SourceImage& source, Index y, float* row) {
    const bool is_gray = source.channels == 1;
    const auto kernel =
        source.dtype == DType::u8
            ? (is_gray ? sample_typed_row<std::uint8_t, 1> : sample_typed_row<std::uint8_t, 3>)
            : (is_gray ? sample_typed_row<std::uint16_t, 1> : sample_typed_row<std::uint16_t, 3>);
    kernel(sampling, source, y, row);
}

}  // namespace rung::cpu::RUNG_TARGET
