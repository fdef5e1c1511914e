// The operations of one image format. A new format defines one codec and adds it to registry.cpp.
#pragma once

#include <expected>
#include <optional>

#include "data/codecs/image.h"
#include "engine/core/diagnostic.h"

namespace rung {

std::optional<TensorType> probe_with_stb(std::string_view file);
std::expected<Tensor, ErrorCode> decode_with_stb(std::string_view file, const TensorType& type);

struct ImageCodec {
    // Returns null, or the reason why the decoder would fabricate pixels or write out of bounds.
    // `pixel_count` is the value from the header.
    const char* (*check_container)(std::string_view file, Index pixel_count);
    // Optional. Returns the EXIF block, or an empty view.
    std::string_view (*find_exif)(std::string_view file) = nullptr;
    // Optional. Returns the header's size, even one that `probe_header` rejects as too large.
    ImageSize (*read_size)(std::string_view file) = nullptr;
    decltype(&probe_with_stb) probe_header = probe_with_stb;
    // The result keeps the file's alpha channel and orientation.
    decltype(&decode_with_stb) decode_pixels = decode_with_stb;
};

extern const ImageCodec jpeg_codec, png_codec, bmp_codec;

inline constexpr const char* truncated_reason = "truncated";
inline constexpr const char* corrupt_reason = "corrupt or truncated";
inline constexpr const char* invalid_header_reason = "corrupt or unsupported header";

// Cameras store pixels in sensor order, and record the display orientation in the EXIF block.
inline constexpr std::string_view exif_signature{"Exif\0\0", 6};
// Returns a value in [1, 8], or 1 (the identity) if the tag is absent or invalid.
int read_exif_orientation(std::string_view exif);
Tensor apply_exif_orientation(const Tensor& image, int orientation);

// Reads an integer of `size` bytes. Bytes past the end read as zero.
inline std::size_t read_unsigned(std::string_view bytes, std::size_t offset, int size,
                                 bool big_endian = true) {
    std::size_t value = 0;
    for (int i = 0; i < size; ++i) {
        const std::size_t index = offset + (big_endian ? i : size - 1 - i);
        value = value << 8 | (index < bytes.size() ? static_cast<std::uint8_t>(bytes[index]) : 0);
    }
    return value;
}

}  // namespace rung
