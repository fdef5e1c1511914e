#include "tools/report/image_rendering.h"

#define STB_IMAGE_WRITE_IMPLEMENTATION
#define STB_IMAGE_WRITE_STATIC
#define STBI_WRITE_NO_STDIO
#include <stb/stb_image_write.h>

#include <algorithm>
#include <cmath>

#include "engine/graph/program.h"
#include "engine/ops/sample_images.h"
#include "tools/config/device.h"

namespace rung {

Tensor render_network_input(const ImageTransform& transform, const PreparedInputs& inputs,
                            std::int32_t row, Tensor augmentation) {
    if (!augmentation) augmentation = make_inference_transforms(transform, inputs, {&row, 1});
    const auto [width, height] = transform.size;
    Graph graph;
    const Value pixels = sample_images(
        graph.constant(inputs.values.slice_rows(row, 1)), graph.constant(Tensor(DType::i32, {1})),
        graph.constant(augmentation), {height, width, cache_white_level}, DType::f32);
    const std::unique_ptr<Backend> backend = make_backend({}, {});
    Program program(*backend, graph, {pixels});
    program.run();

    Tensor image(DType::u8, {height, width, 3});
    std::ranges::transform(
        program.output().values<float>(), image.values<std::uint8_t>().begin(),
        [](float x) { return std::uint8_t(std::lround(x * cache_white_level)); });
    return image;
}

ImageSize scale_to_longer_side(ImageSize size, Index length) {
    const Index longer = std::max(size.width, size.height);
    return {ceil_div(size.width * length, longer), ceil_div(size.height * length, longer)};
}

std::string encode_png(const Tensor& image) {
    std::string png;
    const auto append_bytes = [](void* output, void* bytes, int size) {
        static_cast<std::string*>(output)->append(static_cast<char*>(bytes), size);
    };
    const Shape& shape = image.get_shape();
    if (stbi_write_png_to_func(append_bytes, &png, int(shape[1]), int(shape[0]), int(shape[2]),
                               image.data(), 0) == 0)
        throw std::bad_alloc();
    return png;
}

}  // namespace rung
