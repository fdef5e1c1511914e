// With A the feature map of one stage and E the expected class,
//
//     saliency(y, x) = sum over channels c of  dE/dA(y, x, c) * (A(y, x, c) - mean of A(c)).
//
// To first order, this is the decrease in E if position (y, x) were replaced by the spatial mean.
// It differs from Grad-CAM in two ways. The gradient is not spatially averaged, which is equivalent
// at the last stage and makes earlier stages usable. And no ReLU removes negative values.
#include "tools/explain/saliency_map.h"

#include <algorithm>
#include <cmath>
#include <mdspan>
#include <ranges>

#include "engine/core/error.h"
#include "engine/ops/autograd.h"
#include "models/heads/head.h"
#include "tools/inference/ensemble.h"
#include "tools/inference/input_binder.h"

namespace rung {
namespace {

// Blur stddev over the image extent. Without blur, saliency concentrates on edges and single cells.
constexpr double blur_fraction = 0.05;

// A scalar whose gradient is parallel to that of the expected class. The gradient of a confident
// prediction would underflow in f32, so it is normalized in f64.
Value build_saliency_target(const Model& model, Value parameters) {
    const Architecture& architecture = model.architecture;
    const Value p =
        exp(compute_calibrated_log_probabilities(architecture, model.calibration, parameters));
    const Value expected = sum(p * make_class_indices(p.graph(), architecture.classes));
    const Value gradient = gradients(expected, {parameters})[0];
    return sum(parameters * stop_gradient(gradient / maximum(sum(abs(gradient)), 1e-300)));
}

// [pixels, cells]: upsamples and blurs along one axis. Cell i is centered on pixel i * stride,
// since strided layers sample from pixel 0. For a small image, map_stride is rescaled by the power
// of 2 that brings it closest to pixels / cells.
Value make_upsampling_matrix(Graph& graph, Index pixels, Index cells, Index map_stride,
                             bool is_flipped) {
    const auto extent = static_cast<double>(pixels), count = static_cast<double>(cells);
    const auto base = static_cast<double>(map_stride);
    const double stride = base * std::exp2(std::round(std::log2(extent / count / base)));
    const Value pixel =
        linspace(graph, is_flipped ? extent - 1 : 0, is_flipped ? 0 : extent - 1, pixels);
    const Value distance = reshape(pixel, {pixels, 1}) - stride * make_class_indices(graph, cells);
    return cast(softmax(-square(distance / std::hypot(blur_fraction * extent, 0.4 * stride)) / 2),
                DType::f32);
}

Value build_saliency(const FeatureMap& map, Value gradient, ImageSize size, FlipTta view) {
    const Value maps = map.nhwc;
    Graph& graph = maps.graph();
    const Index rows = maps.get_shape()[1], columns = maps.get_shape()[2];
    const Value mean = reshape(global_average_pool(maps), {1, 1, 1, maps.get_shape()[3]});
    const Value cells = reshape(sum(gradient * (maps - mean)), {rows, columns});
    const bool flip_y = view == FlipTta::vertical || view == FlipTta::both;
    const bool flip_x = view == FlipTta::horizontal || view == FlipTta::both;
    const Value vertical = make_upsampling_matrix(graph, size.height, rows, map.stride, flip_y);
    const Value horizontal = make_upsampling_matrix(graph, size.width, columns, map.stride, flip_x);
    return matmul(matmul(vertical, cells), horizontal, /*transpose_a=*/false, /*transpose_b=*/true);
}

void normalize_saliency(SaliencyMap& map) {
    const std::span<float> saliency = map.values.values<float>();
    const auto peak = std::ranges::max_element(saliency, {}, [](float x) { return std::abs(x); });
    map.peak_x = (peak - saliency.begin()) % map.values.get_shape()[1];
    map.peak_y = (peak - saliency.begin()) / map.values.get_shape()[1];
    const float size = std::abs(*peak);
    for (float& value : saliency) value = size > 0 ? value / size : 0;
}

}  // namespace

SaliencyMap compute_saliency_map(const Model& model, Backend& backend, const PreparedInputs& inputs,
                                 std::int32_t row, int stage) {
    const int stage_count = get_backbone_info(model.architecture.backbone).stage_count;
    if (stage < 0 || stage >= stage_count) {
        throw make_argument_error("stage must be in [0, {}) for backbone {}, got {}", stage_count,
                                  model.architecture.backbone.name, stage);
    }
    Parameters weights(backend, 0);
    weights.set_initial_state(model.weights, model.source.string());
    Graph graph;
    const Layers layers(graph, weights, Mode::prediction);
    const InputBinder binder(model, inputs);
    const auto [parameters, passes] =
        build_ensemble(model, binder.declare_views(graph, 1, DType::f32), layers);
    std::vector<Value> maps;
    for (const BackboneOutput& pass : passes) maps.push_back(pass.feature_maps[stage].nhwc);
    const Value target = build_saliency_target(model, parameters);

    const ImageSize size = model.preprocessing.find_image_transform()->size;
    Value total;
    for (const auto [i, gradient] : std::views::enumerate(gradients(target, maps))) {
        const FlipTta view = binder.get_views()[i % binder.get_views().size()];
        const Value saliency = build_saliency(passes[i].feature_maps[stage], gradient, size, view);
        total = total ? total + saliency : saliency;
    }
    Program program(backend, graph, {total});
    binder.bind_views(program, inputs, RowIndices(&row, 1));
    program.run();

    SaliencyMap map{program.output().clone(), {maps[0].get_shape()[2], maps[0].get_shape()[1]}};
    normalize_saliency(map);
    return map;
}

Tensor render_saliency_overlay(const Tensor& image, const SaliencyMap& map) {
    constexpr double red[] = {255, 50, 0}, blue[] = {0, 110, 255};
    constexpr double max_opacity = 0.7;
    constexpr Index min_extent = 256;
    const Index height = image.get_shape()[0], width = image.get_shape()[1];
    const Index zoom = ceil_div(min_extent, std::max(height, width));
    Tensor overlay(DType::u8, {height * zoom, 2 * width * zoom, 3});
    const std::mdspan pixels(image.values<std::uint8_t>().data(), height, width, 3);
    const std::mdspan saliencies(map.values.values<float>().data(), height, width);
    std::uint8_t* out = overlay.values<std::uint8_t>().data();
    for (Index y = 0; y < height * zoom; ++y) {
        for (Index x = 0; x < 2 * width * zoom; ++x) {
            const Index row = y / zoom, column = x / zoom % width;
            const std::uint8_t* pixel = &pixels[row, column, 0];
            const double saliency = saliencies[row, column];
            const double gray = (pixel[0] + pixel[1] + pixel[2]) / 3.0;
            const double opacity = max_opacity * std::abs(saliency);
            for (int c = 0; c < 3; ++c) {
                const double tinted = std::lerp(gray, saliency > 0 ? red[c] : blue[c], opacity);
                *out++ = x < width * zoom ? pixel[c] : std::uint8_t(std::lround(tinted));
            }
        }
    }
    return overlay;
}

}  // namespace rung
