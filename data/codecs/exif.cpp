#include <mdspan>

#include "data/codecs/codec.h"

namespace rung {

int read_exif_orientation(std::string_view exif) {
    constexpr std::size_t orientation_tag = 0x112;
    constexpr std::size_t long_type = 4;
    if (exif.starts_with(exif_signature)) exif.remove_prefix(exif_signature.size());
    // The TIFF header has the byte order and the offset of a directory of 12-byte entries.
    const bool big_endian = exif.starts_with("MM");
    const std::size_t directory = read_unsigned(exif, 4, 4, big_endian);
    for (std::size_t i = 0; i < read_unsigned(exif, directory, 2, big_endian); ++i) {
        const std::size_t entry = directory + 2 + 12 * i;
        if (read_unsigned(exif, entry, 2, big_endian) != orientation_tag) continue;
        const int size = read_unsigned(exif, entry + 2, 2, big_endian) == long_type ? 4 : 2;
        const std::size_t value = read_unsigned(exif, entry + 8, size, big_endian);
        return value >= 1 && value <= 8 ? static_cast<int>(value) : 1;
    }
    return 1;
}

Tensor apply_exif_orientation(const Tensor& image, int orientation) {
    if (orientation == 1) return image;
    const bool transpose = orientation >= 5;
    const bool flip_x = orientation == 2 || orientation == 3 || orientation >= 7;
    const bool flip_y =
        orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
    const Shape shape = image.get_shape();
    const Index height = shape[0], width = shape[1];
    const Index pixel_bytes = shape[2] * get_element_size(image.get_dtype());
    Tensor result(image.get_dtype(), transpose ? Shape{width, height, shape[2]} : shape);
    const std::mdspan source(image.data(), height, width, pixel_bytes);
    const std::mdspan target(result.data(), result.get_shape()[0], result.get_shape()[1],
                             pixel_bytes);
    constexpr Index block_rows = 16;  // so that transposed writes fill a cache line
    for (Index top = 0; top < height; top += block_rows) {
        for (Index x = 0; x < width; ++x) {
            const Index column = flip_x ? width - 1 - x : x;
            for (Index y = top; y < std::min(top + block_rows, height); ++y) {
                const Index row = flip_y ? height - 1 - y : y;
                std::byte* pixel = transpose ? &target[column, row, 0] : &target[row, column, 0];
                for (Index i = 0; i < pixel_bytes; ++i) pixel[i] = source[y, x, i];
            }
        }
    }
    return result;
}

}  // namespace rung
