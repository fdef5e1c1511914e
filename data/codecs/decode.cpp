// Decoders are not hardened against malformed files, so the image size and the container structure
// are validated before any pixel is decoded.
#include "data/codecs/decode.h"

#include <climits>
#include <limits>

#include "data/codecs/registry.h"
#include "engine/core/error.h"

namespace rung {
namespace {

std::unexpected<Diagnostic> make_decode_error(const std::string& message, const std::string& hint) {
    return std::unexpected(Diagnostic{ErrorCode::invalid_data, "", message, hint});
}

std::unexpected<Diagnostic> make_decode_failure(const ImageFormat& format, const char* reason) {
    return make_decode_error(format_text("cannot decode {} file ({})", format.name, reason),
                             "Save or copy the file again.");
}

std::unexpected<Diagnostic> make_size_failure(ImageSize size) {
    return make_decode_error(
        format_text("image size is {}x{}, expected at most {} pixels and {} per side", size.width,
                    size.height, max_image_pixels, max_image_side),
        "Resize the image.");
}

bool is_within_limits(ImageSize size) {
    return std::max(size.width, size.height) <= max_image_side &&
           size.width * size.height <= max_image_pixels;
}

// Composites over white, as image viewers do: the color of a transparent pixel is arbitrary.
template <class Pixel>
Tensor remove_alpha(const Tensor& image) {
    const Index channels = image.get_shape()[2] - 1;
    const Index element_count = image.get_element_count();
    const Pixel* source = image.values<Pixel>().data();
    constexpr std::uint64_t opaque = std::numeric_limits<Pixel>::max();
    int max_value = UCHAR_MAX;
    for (Index i = 0; sizeof(Pixel) > 1 && i < element_count; ++i) {
        if (i % (channels + 1) < channels) max_value = std::max<int>(max_value, source[i]);
    }
    const std::uint64_t white = compute_white_level(max_value);
    Tensor result(image.get_dtype(), image.get_shape().with_dimension(2, channels));
    Pixel* target = result.values<Pixel>().data();
    for (Index i = 0; i < element_count; i += channels + 1, source += channels + 1) {
        const std::uint64_t alpha = source[channels];
        for (Index c = 0; c < channels; ++c) {
            *target++ = (source[c] * alpha + white * (opaque - alpha) + opaque / 2) / opaque;
        }
    }
    return result;
}

}  // namespace

std::expected<TensorType, Diagnostic> probe_image(std::string_view bytes) {
    if (bytes.empty()) return make_decode_error("the file is empty", "Save or copy it again.");
    const ImageFormat* format = find_format_by_signature(bytes);
    if (format == nullptr) {
        return make_decode_error("unknown file signature: not a JPEG, PNG or BMP image",
                                 "Save it in one of those formats.");
    }
    if (!format->is_decodable()) {
        return make_decode_error(
            format_text("unsupported image format {}; expected JPEG, PNG or BMP", format->name),
            format_text("To convert files with the extension {}, install {} and run this in their "
                        "directory: {}",
                        format->extensions[0], format->name == "DICOM" ? "dcmtk" : "ImageMagick",
                        format_conversion_command(*format)));
    }
    if (bytes.size() > INT_MAX) return make_decode_failure(*format, "larger than 2 GB");
    const ImageCodec& codec = *format->codec;
    const ImageSize declared_size = codec.read_size ? codec.read_size(bytes) : ImageSize{0, 0};
    if (!is_within_limits(declared_size)) return make_size_failure(declared_size);
    const std::optional<TensorType> type = codec.probe_header(bytes);
    if (!type) return make_decode_failure(*format, invalid_header_reason);
    const ImageSize size{type->shape[1], type->shape[0]};
    if (!is_within_limits(size)) return make_size_failure(size);
    return *type;
}

std::expected<Tensor, Diagnostic> decode_image(std::string_view bytes) {
    const auto type = probe_image(bytes);
    if (!type) return std::unexpected(type.error());
    const ImageFormat& format = *find_format_by_signature(bytes);
    const ImageCodec& codec = *format.codec;
    const Index height = type->shape[0], width = type->shape[1];
    if (const char* reason = codec.check_container(bytes, height * width))
        return make_decode_failure(format, reason);
    auto image = codec.decode_pixels(bytes, *type);
    if (!image && image.error() == ErrorCode::out_of_memory) {
        return make_decode_error(
            format_text("not enough memory to decode a {}x{} image", width, height),
            "Resize the image.");
    }
    if (!image) return make_decode_failure(format, corrupt_reason);
    if (image->get_shape()[2] % 2 == 0) {
        image = type->dtype == DType::u16 ? remove_alpha<std::uint16_t>(*image)
                                          : remove_alpha<std::uint8_t>(*image);
    }
    return apply_exif_orientation(
        *image, read_exif_orientation(codec.find_exif ? codec.find_exif(bytes) : ""));
}

}  // namespace rung
