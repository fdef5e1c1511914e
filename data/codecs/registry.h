// The image formats, keyed by file signature. A format without a codec is recognized only so that
// the error message can give a conversion command.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "data/codecs/codec.h"

namespace rung {

struct ImageFormat {
    std::string name;
    std::vector<std::string> extensions;
    std::size_t signature_offset;
    std::vector<std::string_view> signatures;
    const ImageCodec* codec = nullptr;

    bool is_decodable() const { return codec != nullptr; }
};

// Both return null for an unknown format.
const ImageFormat* find_format_by_signature(std::string_view bytes);
const ImageFormat* find_format_by_extension(const std::filesystem::path& path);

// Returns a shell command that writes a PNG next to each `format` file under the working directory.
std::string format_conversion_command(const ImageFormat& format);

}  // namespace rung
