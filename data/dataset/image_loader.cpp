#include "data/dataset/image_loader.h"

#include <atomic>

#include "data/codecs/decode.h"
#include "data/readers/diagnostics.h"
#include "engine/core/files.h"
#include "engine/core/parallel.h"

namespace rung {
namespace {

constexpr std::uintmax_t large_file_bytes = 64 << 20;

// A file that cannot be read throws.
ImageResult load_image(const Tensor& cache, Index row, const ImageSource& source,
                       const ImageTransform& transform) {
    const auto store_pixels = [&](const Tensor& image, std::string_view bytes) {
        const PreparedImage prepared = transform.prepare_image(image);
        store_image(prepared.pixels, cache, row);
        const Shape& shape = image.get_shape();
        return ImageMetadata{hash_bytes(bytes), {shape[1], shape[0]}, prepared.max_value_16bit};
    };
    if (source.pixels) return store_pixels(source.pixels, as_byte_view(source.pixels));
    if (!source.file) return std::unexpected(source.file.error());
    // Mapping is slower than reading a small file, but rejects a huge one by its header alone.
    std::error_code error;
    if (std::filesystem::file_size(*source.file, error) > large_file_bytes && !error) {
        const auto type = probe_image(as_byte_view(map_file(*source.file)));
        if (!type) return std::unexpected(type.error());
    }
    const std::string bytes = read_file(*source.file);
    return decode_image(bytes).transform(
        [&](const Tensor& image) { return store_pixels(image, bytes); });
}

}  // namespace

TensorType compute_image_cache_type(std::span<const ImageSource> images,
                                    const ImageTransform& transform, int threads) {
    std::atomic<bool> has_16bit = false;
    std::atomic<bool> has_color = false;
    parallel_for(threads, std::ssize(images), [&](Index i, int) {
        const ImageSource& source = images[i];
        const auto probe_file = [&] { return probe_image(as_byte_view(map_file(*source.file))); };
        if (!source.file) return;
        const auto type = source.pixels ? source.pixels.get_type()
                                        : catch_user_error(probe_file).and_then(std::identity());
        if (!type) return;  // decoding reports the same error
        if (type->dtype == DType::u16 && !transform.fundus) has_16bit = true;
        if (type->shape[2] == 3) has_color = true;
    });
    const auto [width, height] = transform.stored_size;
    return {has_16bit ? DType::u16 : DType::u8,
            {std::ssize(images), height, width, has_color ? 3 : 1}};
}

std::vector<ImageResult> decode_images_into(const Tensor& cache,
                                            std::span<const ImageSource> images,
                                            const ImageTransform& transform, int threads) {
    std::vector<ImageResult> results(images.size());
    parallel_for(threads, std::ssize(images), [&](Index i, int) {
        const auto load_row = [&] { return load_image(cache, i, images[i], transform); };
        results[i] = catch_user_error(load_row).and_then(std::identity());
    });
    return results;
}

void report_clipped_images(std::vector<std::string>& diagnostics, Index count, int white_level) {
    report_count(diagnostics, count, "16-bit image",
                 "Clipped {} with values above the training split's white level, {}.", white_level);
}

}  // namespace rung
