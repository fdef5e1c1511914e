#include "data/codecs/registry.h"

#include "data/schema/text.h"
#include "engine/core/format.h"

namespace rung {

static const std::vector<ImageFormat>& get_formats() {
    using namespace std::string_view_literals;
    // DICOM is first, since its 128-byte preamble may contain another format's signature.
    static const std::vector<ImageFormat> formats = {
        {"DICOM", {".dcm", ".dicom"}, 128, {"DICM"}},
        {"JPEG", {".jpg", ".jpeg", ".jpe", ".jfif"}, 0, {"\xff\xd8"}, &jpeg_codec},
        {"PNG", {".png"}, 0, {"\x89PNG"}, &png_codec},
        {"BMP", {".bmp"}, 0, {"BM"}, &bmp_codec},
        {"TIFF", {".tif", ".tiff"}, 0, {"II*\0"sv, "MM\0*"sv, "II+\0"sv, "MM\0+"sv}},
        {"HEIC", {".heic", ".heif"}, 4, {"ftyphei", "ftyphev", "ftypmif1"}},
        {"AVIF", {".avif"}, 4, {"ftypavi"}},
        {"WebP", {".webp"}, 8, {"WEBP"}},
        {"GIF", {".gif"}, 0, {"GIF8"}},
    };
    return formats;
}

const ImageFormat* find_format_by_signature(std::string_view bytes) {
    for (const ImageFormat& format : get_formats()) {
        const auto suffix = bytes.substr(std::min(format.signature_offset, bytes.size()));
        for (const std::string_view signature : format.signatures) {
            if (suffix.starts_with(signature)) return &format;
        }
    }
    return nullptr;
}

const ImageFormat* find_format_by_extension(const std::filesystem::path& path) {
    const std::string extension = normalize_name(path.extension().string());
    for (const ImageFormat& format : get_formats()) {
        if (std::ranges::contains(format.extensions, extension)) return &format;
    }
    return nullptr;
}

std::string format_conversion_command(const ImageFormat& format) {
    std::string filters;
    for (const std::string& extension : format.extensions) {
        filters += format_text("{}-iname '*{}'", filters.empty() ? "" : " -o ", extension);
    }
    // File names reach the inner shell as arguments, so they are never evaluated as code.
    const char* command = format.name == "DICOM"
                              ? R"(dcmj2pnm +on2 "$1" "${1%.*}.png")"
                              : R"(convert "$1[0]" -auto-orient png:- > "${1%.*}.png")";
    return format_text(R"(find . \( {} \) -exec sh -c 'test -s "${{1%.*}}.png" || {}' sh {{}} \;)",
                       filters, command);
}

}  // namespace rung
