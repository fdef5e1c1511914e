#include "engine/ops/sample_images.h"

namespace rung {

Value sample_images(Value images, Value indices, Value transforms, const ImageSampling& sampling,
                    DType dtype) {
    Graph& graph = images.graph();
    const auto& [pixel_dtype, shape] = images.get_type();
    const Index batch = indices.get_element_count();
    graph.check_operands(
        pixel_dtype <= DType::u16 && shape.get_rank() == 4 && (shape[3] == 1 || shape[3] == 3) &&
            indices.get_type() == TensorType{DType::i32, {batch}} &&
            transforms.get_type() == TensorType{DType::f32, {batch, transform_size}},
        "sample_images", "u8 or u16 [count, height, width, 1 or 3], i32[batch] and f32[batch, 18]",
        {images, indices, transforms});
    SampleImages op;
    op.sampling = sampling;
    const Bindings inputs = {
        {op.images, images}, {op.indices, indices}, {op.transforms, transforms}};
    const Value y =
        graph.apply_op(op, inputs, {dtype, {batch, sampling.height, sampling.width, 3}});
    for (const Value value : {images, y}) graph.set_layout(value, TensorLayout::nhwc);
    return y;
}

}  // namespace rung
