#include "data/codecs/codec.h"

namespace rung {
namespace {

// Returns the payload of the first chunk of `type` that has at least `min_size` bytes in the file.
// A chunk is a length, a type, the payload and a CRC.
std::optional<std::string_view> find_chunk(std::string_view file, std::string_view type,
                                           std::size_t min_size = 0) {
    for (std::size_t offset = 8; offset + 8 <= file.size();) {
        const std::size_t length = read_unsigned(file, offset, 4);
        const std::string_view payload = file.substr(offset + 8, length);
        if (file.substr(offset + 4, 4) == type && payload.size() >= min_size) return payload;
        offset += 12 + length;
    }
    return std::nullopt;
}

const char* check_png_container(std::string_view file, Index /*pixel_count*/) {
    return find_chunk(file, "IEND") ? nullptr : truncated_reason;
}

std::string_view find_png_exif(std::string_view file) {
    return find_chunk(file, "eXIf", 1).value_or("");
}

// stb_image reports a very large PNG as corrupt, so the size is read separately.
ImageSize read_png_size(std::string_view file) {
    const std::string_view header = find_chunk(file, "IHDR").value_or("");
    return {Index(read_unsigned(header, 0, 4)), Index(read_unsigned(header, 4, 4))};
}

}  // namespace

constinit const ImageCodec png_codec{check_png_container, find_png_exif, read_png_size};

}  // namespace rung
