// Converts a caller's pixel buffer, with any stride and channel order, to an image tensor.
#include <cstring>

#include "tools/capi/context.h"

namespace rung::capi {
namespace {

Index get_channel_count(const rung_pixels& pixels) {
    if (pixels.channels == RUNG_GREY) return 1;
    return pixels.channels == RUNG_RGB || pixels.channels == RUNG_BGR ? 3 : 4;
}

std::size_t get_row_bytes(const rung_pixels& pixels) {
    return pixels.width * get_channel_count(pixels) * (pixels.bits / 8);
}

std::size_t get_stride(const rung_pixels& pixels) {
    return pixels.stride > 0 ? pixels.stride : get_row_bytes(pixels);
}

// Copies bytes, since the caller's 16-bit values may be unaligned.
template <Index ChannelBytes>
void copy_row_as_rgb(const rung_pixels& pixels, const std::byte* source, std::byte* target) {
    const bool is_bgr = pixels.channels == RUNG_BGR || pixels.channels == RUNG_BGRX;
    const Index pixel_stride = get_channel_count(pixels) * ChannelBytes;
    for (Index x = 0, width = pixels.width; x < width; ++x, source += pixel_stride) {
        for (Index channel = 0; channel < 3; ++channel, target += ChannelBytes) {
            std::memcpy(target, source + (is_bgr ? 2 - channel : channel) * ChannelBytes,
                        ChannelBytes);
        }
    }
}

}  // namespace

void check_pixels(const rung_pixels& pixels) {
    check_not_null(pixels.data, "rung_pixels.data");
    if (pixels.bits != 8 && pixels.bits != 16) {
        throw make_argument_error("rung_pixels.bits must be 8 or 16, got {}", pixels.bits);
    }
    if (pixels.channels < RUNG_GREY || pixels.channels > RUNG_BGRX) {
        throw make_argument_error("rung_pixels.channels must be in [RUNG_GREY, RUNG_BGRX], got {}",
                                  pixels.channels);
    }
    if (std::min(pixels.width, pixels.height) < 1 ||
        std::max(pixels.width, pixels.height) > max_image_side ||
        Index{pixels.width} * pixels.height > max_image_pixels) {
        throw make_argument_error("image size is {}x{}, expected 1 to {} pixels and {} per side",
                                  pixels.width, pixels.height, max_image_pixels, max_image_side);
    }
    const std::size_t row_bytes = get_row_bytes(pixels);
    const std::size_t stride = get_stride(pixels);
    if (stride < row_bytes || pixels.size < row_bytes ||
        (pixels.size - row_bytes) / stride < static_cast<std::size_t>(pixels.height - 1)) {
        throw make_argument_error("{} rows of {} bytes exceed rung_pixels.stride {} or size {}",
                                  pixels.height, row_bytes, stride, pixels.size);
    }
}

Tensor convert_pixels(const rung_pixels& pixels) {
    const bool is_16bit = pixels.bits == 16;
    const TensorType type{is_16bit ? DType::u16 : DType::u8,
                          {pixels.height, pixels.width, pixels.channels == RUNG_GREY ? 1 : 3}};
    Tensor image(type, allocate_host(type.get_byte_count()));
    const Index image_row_bytes = type.get_byte_count() / pixels.height;
    for (Index y = 0; y < pixels.height; ++y) {
        const auto* source = static_cast<const std::byte*>(pixels.data) + y * get_stride(pixels);
        std::byte* target = image.data() + y * image_row_bytes;
        if (pixels.channels == RUNG_GREY || pixels.channels == RUNG_RGB) {
            std::memcpy(target, source, image_row_bytes);
        } else {
            is_16bit ? copy_row_as_rgb<2>(pixels, source, target)
                     : copy_row_as_rgb<1>(pixels, source, target);
        }
    }
    return image;
}

}  // namespace rung::capi
