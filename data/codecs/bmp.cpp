#include "data/codecs/codec.h"

namespace rung {

// The file size field of a BMP is often 0, so the size is computed from the row count.
static const char* check_bmp_container(std::string_view file, Index pixel_count) {
    const auto read_field = [&](std::size_t offset, int size) {
        return static_cast<Index>(read_unsigned(file, offset, size, false));
    };
    const Index data_offset = read_field(10, 4);
    const Index header_bytes = read_field(14, 4);
    const bool is_os2 = header_bytes == 12;
    const Index width = std::max<Index>(read_field(18, is_os2 ? 2 : 4), 1);
    const Index row_bits = width * read_field(is_os2 ? 24 : 28, 2);
    const bool has_os2_palette = is_os2 && row_bits <= 8 * width;
    // stb_image leaves the last entries of an OS/2 palette uninitialized.
    if (data_offset < 14 + header_bytes || has_os2_palette) return invalid_header_reason;
    // Rows are padded to 4 bytes, but some encoders do not pad the last one.
    const Index data_bytes =
        (pixel_count / width - 1) * 4 * ceil_div(row_bits, 32) + ceil_div(row_bits, 8);
    return data_offset + data_bytes > std::ssize(file) ? truncated_reason : nullptr;
}

constinit const ImageCodec bmp_codec{check_bmp_container};

}  // namespace rung
