#include "engine/ops/layout.h"

#include <algorithm>

#include "engine/ops/autograd.h"
#include "engine/ops/elementwise.h"
#include "engine/ops/reduction.h"

namespace rung {
namespace {

// `axis` is negative. Missing leading axes have size 1.
Index get_broadcast_size(const Shape& shape, int axis) {
    return -axis > shape.get_rank() ? 1 : shape[axis];
}

Value slice_with_padding(Value x, int axis, Index first, Index count) {
    if (first == 0 && count == x.get_shape()[axis]) return x;
    Slice op;
    op.axis = x.get_shape().normalize_axis(axis);
    op.first = first;
    return apply_single_input_op(op, x, x.get_shape().with_dimension(axis, count));
}

}  // namespace

Value reshape(Value x, const Shape& shape) {
    x.graph().check_operands(x.get_element_count() == shape.get_element_count(), "reshape",
                             "the element count of " + shape.to_string(), {x});
    return x.get_shape() == shape ? x : apply_single_input_op(Reshape(), x, shape);
}

void Reshape::build_gradient(BackwardContext& context) const {
    context.accumulate_gradient(x, reshape(context.get_output_gradient(), context[x].get_shape()));
}

Value broadcast_to(Value x, const Shape& shape) {
    x.graph().check_operands(broadcast_shapes(x.get_shape(), shape) == shape, "broadcast",
                             "a shape that broadcasts to " + shape.to_string(), {x});
    return x.get_shape() == shape ? x : apply_single_input_op(Broadcast(), x, shape);
}

void Broadcast::build_gradient(BackwardContext& context) const {
    context.accumulate_gradient(x, sum_to(context.get_output_gradient(), context[x].get_shape()));
}

Value slice(Value x, Index first, Index count, int axis) {
    x.graph().check_operands(first >= 0 && count >= 0 && first + count <= x.get_shape()[axis],
                             "slice", "an axis of size >= " + std::to_string(first + count), {x});
    return slice_with_padding(x, axis, first, count);
}

Value pad(Value x, Index before, Index after, int axis) {
    return slice_with_padding(x, axis, -before, before + x.get_shape()[axis] + after);
}

void Slice::build_gradient(BackwardContext& context) const {
    const Value dy = context.get_output_gradient();
    const Index length = context[x].get_shape()[axis];
    context.accumulate_gradient(x, slice_with_padding(dy, axis, -first, length));
}

Value concatenate(const std::vector<Value>& parts, int axis) {
    Index length = 0;
    for (const Value part : parts) length += part.get_shape()[axis];
    Value result;
    for (Index start = 0; const Value part : parts) {
        const Value padded = slice_with_padding(part, axis, -start, length);
        result = result ? result + padded : padded;
        start += part.get_shape()[axis];
    }
    return result;
}

Value index_select(Value table, Value indices) {
    const auto& [dtype, shape] = table.get_type();
    const Index count = indices.get_element_count();
    Graph& graph = table.graph();
    graph.check_operands(
        shape.get_rank() > 0 && indices.get_type() == TensorType{DType::i32, {count}},
        "index_select", "a table of rank >= 1 and i32[batch]", {table, indices});
    const Bindings inputs = {{IndexSelect::table, table}, {IndexSelect::indices, indices}};
    return graph.apply_op(IndexSelect(), inputs, {dtype, shape.with_dimension(0, count)});
}

Value linspace(Graph& graph, double first, double last, Index count) {
    // With this formula the points are exactly symmetric if first == -last.
    const auto steps = static_cast<double>(std::max<Index>(count - 1, 1));
    std::vector<double> points;
    for (Index i = 0; i < count; ++i) points.push_back((first * (steps - i) + last * i) / steps);
    return graph.constant(Tensor::of({count}, points));
}

std::optional<Shape> broadcast_shapes(const Shape& a, const Shape& b) {
    std::vector<Index> sizes;
    for (int axis = -std::max(a.get_rank(), b.get_rank()); axis < 0; ++axis) {
        const Index a_size = get_broadcast_size(a, axis);
        const Index b_size = get_broadcast_size(b, axis);
        if (a_size != b_size && a_size != 1 && b_size != 1) return std::nullopt;
        sizes.push_back(a_size == 1 ? b_size : a_size);
    }
    return Shape(sizes);
}

BroadcastView::BroadcastView(const Shape& source, const Shape& result) {
    Index stride = 1;
    for (int axis = -1; axis >= -result.get_rank(); --axis) {
        const Index size = result[axis];
        if (size == 1) continue;
        const bool is_broadcast = get_broadcast_size(source, axis) == 1;
        if (group_count_ > 0 && is_broadcast == (strides_[group_count_ - 1] == 0)) {
            sizes_[group_count_ - 1] *= size;
        } else {
            sizes_[group_count_] = size;
            strides_[group_count_++] = is_broadcast ? 0 : stride;
        }
        if (!is_broadcast) stride *= size;
    }
    group_count_ = std::max(group_count_, 1);
}

}  // namespace rung
