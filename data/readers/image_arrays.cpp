// An .npz file is a zip archive of .npy arrays. Each has a magic string, a version, a header
// length, a Python dictionary and the data. An example of the dictionary:
//     {'descr': '|u1', 'fortran_order': False, 'shape': (1080, 28, 28, 3), }
#include "data/readers/image_arrays.h"

#include <minizip/unzip.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstring>

#include "data/codecs/image.h"
#include "data/codecs/image_cache.h"
#include "engine/core/error.h"
#include "engine/core/files.h"

namespace rung {
namespace {

constexpr Index max_array_images = 10'000'000;
constexpr Index max_npz_bytes = Index{64} << 30;  // the total uncompressed size of its arrays
constexpr std::uint32_t max_header_bytes = 1 << 16;
constexpr const char* corrupt_file_hint = "Download or save the file again.";

struct NpyHeader {
    char kind = 'u';  // numpy.dtype.kind: b, u, i or f
    Index item_bytes = 1;
    bool big_endian = false;
    std::vector<Index> shape;
    Index data_bytes = 0;
};

[[noreturn]] void throw_corrupt_array_error() {
    throw make_data_error(
        "the array is truncated or corrupt; expected the size and CRC of its zip entry")
        .with_hint(corrupt_file_hint);
}

[[noreturn]] void throw_npz_size_error() {
    throw make_data_error("the uncompressed size exceeds the limit of {} GB", max_npz_bytes >> 30)
        .with_hint("Use a directory of images.");
}

[[noreturn]] void throw_header_error(std::string_view reason) {
    throw make_data_error("invalid npy header: {}", reason).with_hint(corrupt_file_hint);
}

// Returns the text between `open` and `close` that follows `key`.
std::string_view find_value(std::string_view text, std::string_view key, char open, char close) {
    const std::size_t offset = text.find(key);
    const std::size_t start = offset == text.npos ? offset : text.find(open, offset + key.size());
    const std::size_t end = start == text.npos ? start : text.find(close, start + 1);
    if (end == text.npos) throw_header_error(format_text("no value for key {}", key));
    return text.substr(start + 1, end - start - 1);
}

std::vector<Index> parse_shape(std::string_view text) {
    std::vector<Index> shape;
    while (!(text = trim_whitespace(text)).empty()) {
        Index size = 0;
        const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), size);
        if (error != std::errc() || size < 0) throw_header_error("dimension " + quote_text(text));
        shape.push_back(size);
        text.remove_prefix(end - text.data());
        if (text.starts_with('L')) text.remove_prefix(1);  // Python 2's long integer suffix
        if ((text = trim_whitespace(text)).starts_with(',')) text.remove_prefix(1);
    }
    return shape;
}

NpyHeader parse_dictionary(std::string dictionary) {
    std::ranges::replace(dictionary, '"', '\'');  // Python accepts both quotes
    const std::string_view type = find_value(dictionary, "'descr'", '\'', '\'');
    constexpr std::string_view supported[] = {"b1", "u1", "i1", "u2", "i2", "u4",
                                              "i4", "u8", "i8", "f4", "f8"};
    if (type.size() != 3 || !std::string_view("<>|=").contains(type[0]) ||
        !std::ranges::contains(supported, type.substr(1))) {
        throw make_data_error(
            "unsupported dtype {}; expected bool, an integer type, float32 or float64",
            quote_text(type))
            .with_hint("Save images as uint8 and labels as int64.");
    }
    NpyHeader header{.kind = type[1],
                     .item_bytes = type[2] - '0',
                     .big_endian = type[0] == '>',
                     .shape = parse_shape(find_value(dictionary, "'shape'", '(', ')'))};
    header.data_bytes = header.item_bytes;
    for (const Index size : header.shape) {
        if (size > max_npz_bytes || (size > 0 && header.data_bytes > max_npz_bytes / size))
            throw_npz_size_error();
        header.data_bytes *= size;
    }
    // With at most one axis longer than 1, C order and Fortran order are identical.
    const auto long_axes = std::ranges::count_if(header.shape, [](Index size) { return size > 1; });
    if (dictionary.contains("True") && long_axes > 1) {
        throw make_data_error("the array is in Fortran order, expected C order")
            .with_hint("Apply numpy.ascontiguousarray before saving it.");
    }
    return header;
}

double get_npy_value(const NpyHeader& header, const std::byte* data, Index i) {
    const auto load_value = [&](auto value) {
        std::memcpy(&value, data + i * sizeof value, sizeof value);
        return static_cast<double>(value);
    };
    if (header.kind == 'f')
        return header.item_bytes == 4 ? load_value(float{}) : load_value(double{});
    const bool is_signed = header.kind == 'i';
    switch (header.item_bytes) {
        case 1: return is_signed ? load_value(std::int8_t{}) : load_value(std::uint8_t{});
        case 2: return is_signed ? load_value(std::int16_t{}) : load_value(std::uint16_t{});
        case 4: return is_signed ? load_value(std::int32_t{}) : load_value(std::uint32_t{});
        default: return is_signed ? load_value(std::int64_t{}) : load_value(std::uint64_t{});
    }
}

class NpzArchive {
public:
    NpzArchive(const std::filesystem::path& path, Index memory_mb)
        : file_bytes_(map_file(path).get_byte_count()),
          memory_mb_(memory_mb),
          zip_(unzOpen64(path.c_str()), unzClose) {
        if (zip_) return;
        throw make_data_error("invalid .npz file: the zip central directory is missing")
            .with_location(get_source_name(path))
            .with_hint(corrupt_file_hint);
    }

    bool select_array(const std::string& name) {
        return unzLocateFile(zip_.get(), (name + ".npy").c_str(), 1) == UNZ_OK;
    }

    // Stops before the selected array's data, so the caller can reject it without decompressing it.
    NpyHeader read_header() {
        if (unzGetCurrentFileInfo64(zip_.get(), &info_, nullptr, 0, nullptr, 0, nullptr, 0) !=
                UNZ_OK ||
            unzOpenCurrentFile(zip_.get()) != UNZ_OK) {
            throw_corrupt_array_error();
        }
        std::string magic(8, '\0');
        read_bytes(magic.data(), std::ssize(magic));
        if (!magic.starts_with("\x93NUMPY")) throw_header_error("the magic string is missing");
        const int version = static_cast<unsigned char>(magic[6]);
        if (version < 1 || version > 3)
            throw_header_error(format_text("format version {}, expected 1 to 3", version));
        std::uint32_t length = 0;
        read_bytes(&length, version == 1 ? 2 : 4);
        if (length > max_header_bytes) {
            throw_header_error(
                format_text("{} bytes exceed the limit of {} KB", length, max_header_bytes >> 10));
        }
        std::string dictionary(length, '\0');
        read_bytes(dictionary.data(), length);
        const NpyHeader header = parse_dictionary(std::move(dictionary));
        uncompressed_bytes_ += header.data_bytes;
        if (uncompressed_bytes_ > max_npz_bytes) throw_npz_size_error();
        return header;
    }

    // Returns the bytes of the array, in native byte order.
    Tensor read_array_bytes(const NpyHeader& header) {
        constexpr Index max_deflate_ratio = 1032;
        if (unztell64(zip_.get()) + header.data_bytes != info_.uncompressed_size ||
            uncompressed_bytes_ > max_deflate_ratio * file_bytes_) {
            throw_corrupt_array_error();
        }
        Tensor bytes = allocate_image_cache({DType::u8, {header.data_bytes}}, memory_mb_);
        std::byte* data = bytes.data();
        read_bytes(data, header.data_bytes);
        for (Index i = 0; header.big_endian && i < header.data_bytes; i += header.item_bytes)
            std::reverse(data + i, data + i + header.item_bytes);
        if (unzCloseCurrentFile(zip_.get()) != UNZ_OK) throw_corrupt_array_error();  // CRC mismatch
        return bytes;
    }

private:
    void read_bytes(void* output, Index size) {
        constexpr Index chunk_bytes = 1 << 30;
        for (Index offset = 0; offset < size; offset += chunk_bytes) {
            const auto count = static_cast<int>(std::min(chunk_bytes, size - offset));
            if (unzReadCurrentFile(zip_.get(), static_cast<char*>(output) + offset, count) != count)
                throw_corrupt_array_error();
        }
    }

    Index file_bytes_;
    Index memory_mb_;
    std::unique_ptr<void, int (*)(unzFile)> zip_;
    unz_file_info64 info_{};
    Index uncompressed_bytes_ = 0;
};

// `dtype` is spelled as a DType, such as "f32". Returns the shape as [N, H, W, C].
Shape validate_images(const std::string& dtype, std::vector<Index> shape) {
    if (dtype != "u8" && dtype != "u16")
        throw make_data_error("expected the dtype uint8 or uint16, got {}", dtype);
    if (shape.size() == 3) shape.push_back(1);
    if (shape.size() != 4 || (shape[3] != 1 && shape[3] != 3) || std::min(shape[1], shape[2]) < 1)
        throw make_data_error("expected the shape [N, H, W, 1 or 3], got {}",
                              format_dimensions(shape));
    if (std::max(shape[1], shape[2]) > max_image_side || shape[1] * shape[2] > max_image_pixels) {
        throw make_data_error("the image size {}x{} exceeds the limit of {} pixels, or {} per side",
                              shape[2], shape[1], max_image_pixels, max_image_side);
    }
    if (shape[0] > max_array_images)
        throw make_data_error("the array has {} images, expected at most {}", shape[0],
                              max_array_images);
    if (shape[0] == 0)
        throw make_data_error("the array has 0 images; expected at least 1")
            .with_hint("Add images to it, or omit it.");
    return Shape(shape);
}

void check_label_count(Index label_count, Index image_count) {
    if (label_count == image_count) return;
    throw make_data_error("expected one label per image, got {} for {}",
                          format_count(label_count, "value"), format_count(image_count, "image"));
}

std::vector<std::string> read_labels(NpzArchive& archive, Index image_count) {
    const NpyHeader header = archive.read_header();
    check_label_count(header.data_bytes / header.item_bytes, image_count);
    const Tensor values = archive.read_array_bytes(header);
    std::vector<std::string> labels;
    for (Index i = 0; i < image_count; ++i) {
        const double value = get_npy_value(header, values.data(), i);
        labels.push_back(std::isnan(value) ? "" : format_number(value));
    }
    return labels;
}

// `images` is [N, H, W, C], and `labels` has N elements or none.
void append_images(SampleManifest& manifest, const Tensor& images,
                   const std::vector<std::string>& labels) {
    const Shape& shape = images.get_shape();
    for (Index i = 0; i < shape[0]; ++i) {
        manifest.names.push_back(std::to_string(manifest.size() + 1));
        manifest.labels.push_back(labels.empty() ? "" : labels[i]);
        manifest.images.push_back(
            {manifest.path, "", images.slice_rows(i, 1).reshape({shape[1], shape[2], shape[3]})});
    }
}

// Appends the arrays PREFIXimages and PREFIXlabels, if they exist.
void append_arrays(SampleManifest& manifest, NpzArchive& archive, const std::string& prefix) {
    std::string name = prefix + "images";
    if (!archive.select_array(name)) return;
    try {
        const NpyHeader header = archive.read_header();
        const Shape shape =
            validate_images(header.kind + std::to_string(8 * header.item_bytes), header.shape);
        const Tensor images({header.item_bytes == 1 ? DType::u8 : DType::u16, shape},
                            archive.read_array_bytes(header).get_buffer());
        name = prefix + "labels";
        std::vector<std::string> labels;
        if (archive.select_array(name)) labels = read_labels(archive, shape[0]);
        append_images(manifest, images, labels);
    } catch (const Error& error) {
        throw error.with_location(get_source_name(manifest.path) + ", array " + name);
    }
}

}  // namespace

SampleManifest list_image_array(const ImageArray& array) try {
    const auto& [dtype, dimensions] = array.images.get_type();
    const Shape shape = validate_images(to_string(dtype), {dimensions.begin(), dimensions.end()});
    if (!array.labels.empty()) check_label_count(std::ssize(array.labels), shape[0]);
    SampleManifest manifest{.path = array.name};
    append_images(manifest, array.images.reshape(shape), array.labels);
    return manifest;
} catch (const Error& error) {
    throw error.with_location(escape_control_characters(array.name));
}

SampleManifest list_npz(const std::filesystem::path& path, Index memory_mb) {
    NpzArchive archive(path, memory_mb);
    SampleManifest manifest{.path = path};
    for (const std::string split : {"train", "val", "validation", "test"}) {
        append_arrays(manifest, archive, split + "_");
        manifest.splits.resize(manifest.size(), *parse_split(split));
    }
    if (manifest.names.empty()) append_arrays(manifest, archive, "");
    if (!manifest.names.empty()) return manifest;
    throw make_data_error("the .npz file has 0 image arrays; expected train_images or images")
        .with_location(get_source_name(path))
        .with_hint("Use MedMNIST's names: train_images, train_labels, val_images and so on.");
}

}  // namespace rung
