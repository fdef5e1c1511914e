#include "tools/inference/input_binder.h"

#include <numeric>

#include "engine/ops/ops.h"
#include "engine/ops/sample_images.h"

namespace rung {
namespace {

constexpr const char* transform_names[] = {"transforms", "transforms1", "transforms2",
                                           "transforms3"};

Value declare_transforms(Graph& graph, Index batch_size, std::size_t view_index) {
    return graph.input(transform_names[view_index], {DType::f32, {batch_size, transform_size}});
}

// An unflipped transform maps x to a x + c. A flip substitutes width - 1 - x for x.
Tensor flip_transforms(const Tensor& transforms, FlipTta view, ImageSize size) {
    if (view == FlipTta::none) return transforms;
    const auto flip_axis = [](float& scale, float& offset, Index length) {
        offset += scale * static_cast<float>(length - 1);
        scale = -scale;
    };
    Tensor result = transforms.clone();
    for (Index row = 0; row < result.get_shape()[0]; ++row) {
        float* matrix = &result.values<float>()[row * transform_size];
        if (view != FlipTta::vertical) flip_axis(matrix[0], matrix[2], size.width);
        if (view != FlipTta::horizontal) flip_axis(matrix[4], matrix[5], size.height);
    }
    return result;
}

}  // namespace

InputBinder::InputBinder(const Model& model, const PreparedInputs& example)
    : normalization_(model.normalization), type_(example.values.get_type()) {
    const ImageTransform* transform = model.preprocessing.find_image_transform();
    if (transform == nullptr) return;
    image_ = *transform;
    using enum FlipTta;
    views_ = model.flips == both ? std::vector{none, horizontal, vertical} : std::vector{none};
    if (model.flips != none) views_.push_back(model.flips);
}

InputBinder::InputBinder(const Model& model, const PreparedInputs& inputs, Backend& backend)
    : InputBinder(model, inputs) {
    if (image_) device_cache_ = backend.share_tensor(inputs.values);
}

TensorType InputBinder::get_batch_type(Index batch_size) const {
    return {type_.dtype, type_.shape.with_dimension(0, batch_size)};
}

bool InputBinder::accepts_inputs(const PreparedInputs& inputs) const {
    return inputs.values.get_type() == get_batch_type(inputs.get_sample_count());
}

Value InputBinder::declare_inputs(Graph& graph, Index batch_size, DType precision) const {
    std::vector<Value> transforms;
    if (image_) transforms.push_back(declare_transforms(graph, batch_size, 0));
    return sample_views(graph, batch_size, transforms, precision)[0];
}

std::vector<Value> InputBinder::declare_views(Graph& graph, Index batch_size,
                                              DType precision) const {
    std::vector<Value> transforms;
    for (std::size_t i = 0; i < views_.size(); ++i)
        transforms.push_back(declare_transforms(graph, batch_size, i));
    return sample_views(graph, batch_size, transforms, precision);
}

std::vector<Value> InputBinder::declare_constant_views(Graph& graph, Index batch_size) const {
    const PreparedInputs unit_gains{{}, std::vector<float>(batch_size, 1)};
    std::vector<Value> transforms;
    for (const FlipTta view : views_) {
        const Tensor unflipped =
            make_inference_transforms(*image_, unit_gains, make_row_indices(batch_size));
        transforms.push_back(graph.constant(flip_transforms(unflipped, view, image_->size)));
    }
    return sample_views(graph, batch_size, transforms, DType::f32);
}

std::vector<Value> InputBinder::sample_views(Graph& graph, Index batch_size,
                                             std::vector<Value> transforms, DType precision) const {
    const Value samples = device_cache_ ? graph.add_variable(*device_cache_)
                                        : graph.input("samples", get_batch_type(batch_size));
    if (!image_) return {cast(samples, precision)};

    ImageSampling sampling{image_->size.height, image_->size.width, cache_white_level};
    std::ranges::copy(normalization_.mean, sampling.mean);
    std::ranges::copy(normalization_.standard_deviation, sampling.stddev);
    const Value rows = device_cache_
                           ? graph.input("rows", {DType::i32, {batch_size}})
                           : graph.constant(Tensor::of({batch_size}, make_row_indices(batch_size)));
    for (Value& view : transforms) view = sample_images(samples, rows, view, sampling, precision);
    return transforms;
}

void InputBinder::bind_batch(Program& program, const PreparedInputs& inputs, RowIndices rows,
                             const Tensor& transforms) const {
    if (device_cache_) {
        std::ranges::copy(rows, program.input("rows").values<std::int32_t>().begin());
    } else {
        gather_rows(inputs.values, rows, program.input("samples"));
    }
    if (image_) program.input(transform_names[0]).copy_from(transforms);
}

void InputBinder::bind_views(Program& program, const PreparedInputs& inputs,
                             RowIndices rows) const {
    const Tensor unflipped = image_ ? make_inference_transforms(*image_, inputs, rows) : Tensor();
    bind_batch(program, inputs, rows, unflipped);
    for (std::size_t i = 1; i < views_.size(); ++i) {
        program.input(transform_names[i])
            .copy_from(flip_transforms(unflipped, views_[i], image_->size));
    }
}

std::vector<std::int32_t> make_row_indices(Index row_count) {
    std::vector<std::int32_t> rows(row_count);
    std::ranges::iota(rows, 0);
    return rows;
}

void gather_rows(const Tensor& source, RowIndices rows, const Tensor& target) {
    if (rows.empty()) return;
    const Index stride = source.get_byte_count() / source.get_shape()[0];
    std::byte* next = target.data();
    // Each run of consecutive rows is one copy.
    for (Index first = 0, end = 1; first < std::ssize(rows); first = end++) {
        while (end < std::ssize(rows) && rows[end] == rows[end - 1] + 1) ++end;
        next = std::copy_n(source.data() + rows[first] * stride, (end - first) * stride, next);
    }
}

}  // namespace rung
