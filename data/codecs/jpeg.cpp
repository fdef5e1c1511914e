#include <generator>

#include "data/codecs/codec.h"

namespace rung {
namespace {

constexpr int huffman_tables = 0xc4, end_of_image = 0xd9, start_of_scan = 0xda, app1 = 0xe1;

// Yields each marker and its payload, which is shorter than its length field in a truncated file.
// A segment is ff, a marker, a length that includes itself, and the payload. Between segments lie
// padding and entropy-coded data, in which ff is followed by 00 or by a restart marker.
std::generator<std::pair<int, std::string_view>> read_segments(std::string_view file) {
    for (std::size_t offset = 2; (offset = file.find('\xff', offset)) != file.npos;) {
        const auto marker = static_cast<int>(read_unsigned(file, ++offset, 1));
        if (marker == 0 || marker == 0xff || (marker >= 0xd0 && marker <= 0xd7)) continue;
        if (marker == end_of_image) co_yield {marker, ""};
        const std::size_t length = read_unsigned(file, offset + 1, 2);
        if (marker == end_of_image || length < 2 || offset + 3 > file.size()) break;
        co_yield {marker, file.substr(offset + 3, length - 2)};
        offset += 1 + length;
    }
}

// A table is an identifier byte, the code count for each of 16 code lengths, and the symbols.
bool has_valid_huffman_tables(std::string_view payload) {
    while (!payload.empty()) {
        std::size_t code_count = 0;
        for (int length = 1; length <= 16; ++length)
            code_count += read_unsigned(payload, length, 1);
        if (code_count > 256 || 17 + code_count > payload.size()) return false;
        payload.remove_prefix(17 + code_count);
    }
    return true;
}

// An embedded thumbnail has its own end marker, so a byte search cannot find the image's.
const char* check_jpeg_container(std::string_view file, Index pixel_count) {
    constexpr Index max_pixels_per_byte = Index{8} * 64;  // an 8x8 block takes at least one bit
    if (pixel_count > max_pixels_per_byte * std::ssize(file)) return truncated_reason;
    bool has_scan = false;
    for (const auto [marker, payload] : read_segments(file)) {
        has_scan |= marker == start_of_scan;
        if (marker == end_of_image && has_scan) return nullptr;
        if (marker == huffman_tables && !has_valid_huffman_tables(payload)) return corrupt_reason;
    }
    return truncated_reason;
}

std::string_view find_jpeg_exif(std::string_view file) {
    for (const auto [marker, payload] : read_segments(file)) {
        if (marker == app1 && payload.starts_with(exif_signature)) return payload;
        if (marker == start_of_scan) break;
    }
    return {};
}

}  // namespace

constinit const ImageCodec jpeg_codec{check_jpeg_container, find_jpeg_exif};

}  // namespace rung
