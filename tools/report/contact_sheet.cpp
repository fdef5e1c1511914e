#include "tools/report/contact_sheet.h"

#include "data/transforms/augmentation.h"
#include "engine/ops/sample_images.h"
#include "tools/report/image_rendering.h"

namespace rung {
namespace {

constexpr Index samples_per_row = 4, max_rows = 20, max_tile_size = 256, gap = 4, channels = 3;

// A row of training samples per non-empty class. Above max_rows, the classes are evenly spaced.
std::vector<std::vector<std::int32_t>> select_samples(const Dataset& dataset) {
    std::vector<std::int32_t> training = dataset.get_split_indices(Split::train);
    Random(0).shuffle(std::span(training));
    std::vector<std::vector<std::int32_t>> classes(dataset.schema.get_class_count());
    for (const std::int32_t sample : training) {
        std::vector<std::int32_t>& row = classes[dataset.labels[sample]];
        if (std::ssize(row) < samples_per_row) row.push_back(sample);
    }
    std::erase(classes, std::vector<std::int32_t>());
    std::vector<std::vector<std::int32_t>> rows;
    const Index count = std::min(max_rows, std::ssize(classes));
    for (Index i = 0; i < count; ++i) rows.push_back(classes[i * std::ssize(classes) / count]);
    return rows;
}

Tensor render_sample(const Dataset& dataset, std::int32_t sample, bool is_augmented) {
    const ImageTransform& transform = *dataset.schema.preprocessing.find_image_transform();
    if (!is_augmented) return render_network_input(transform, dataset.get_input(), sample);
    const Tensor augmentation(DType::f32, {1, transform_size});
    sample_augmentation(dataset.schema.options.augment, transform,
                        dataset.get_input().gains[sample], Random(sample),
                        augmentation.values<float>().data());
    return render_network_input(transform, dataset.get_input(), sample, augmentation);
}

void copy_tile_to_sheet(const Tensor& tile, const Tensor& sheet, Index left, Index top) {
    for (Index y = 0; y < tile.get_shape()[0]; ++y) {
        const Tensor line = tile.slice_rows(y, 1);
        std::copy_n(line.data(), line.get_byte_count(),
                    sheet.slice_rows(top + y, 1).data() + left * channels);
    }
}

}  // namespace

std::string render_contact_sheet(const Dataset& dataset) {
    const ImageSize size = dataset.schema.preprocessing.find_image_transform()->size;
    const Index divisor = ceil_div(std::max(size.width, size.height), max_tile_size);
    const ImageSize tile{ceil_div(size.width, divisor), ceil_div(size.height, divisor)};
    const std::vector<std::vector<std::int32_t>> rows = select_samples(dataset);
    const Index half_width = samples_per_row * (tile.width + gap) + 2 * gap;
    const Index height = std::ssize(rows) * (tile.height + gap) + gap;
    const Tensor sheet(DType::u8, {height, 2 * half_width - gap, channels});
    std::fill_n(sheet.data(), sheet.get_byte_count(), std::byte{255});

    for (Index row = 0; row < std::ssize(rows); ++row) {
        for (Index i = 0; i < std::ssize(rows[row]); ++i) {
            for (const bool is_augmented : {false, true}) {
                copy_tile_to_sheet(
                    resize_image(render_sample(dataset, rows[row][i], is_augmented), tile), sheet,
                    (is_augmented ? half_width : 0) + gap + i * (tile.width + gap),
                    gap + row * (tile.height + gap));
            }
        }
    }
    return encode_png(sheet);
}

}  // namespace rung
