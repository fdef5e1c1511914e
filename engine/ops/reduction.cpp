#include "engine/ops/reduction.h"

#include "engine/ops/autograd.h"
#include "engine/ops/elementwise.h"
#include "engine/ops/layout.h"

namespace rung {

static Value reduce_axis(auto op, Value x, int axis) {
    if (x.get_shape()[axis] == 1) return x;
    op.axis = x.get_shape().normalize_axis(axis);
    return apply_single_input_op(op, x, x.get_shape().with_dimension(axis, 1));
}

Value sum(Value x, int axis) { return reduce_axis(Sum(), x, axis); }

void Sum::build_gradient(BackwardContext& context) const {
    const Value dy = context.get_output_gradient();
    context.accumulate_gradient(x, broadcast_to(dy, context[x].get_shape()));
}

Value log_sum_exp(Value x, int axis) { return reduce_axis(LogSumExp(), x, axis); }

void LogSumExp::build_gradient(BackwardContext& context) const {
    context.accumulate_gradient(x, context.get_output_gradient() * exp(context[x] - context[y]));
}

Value log_softmax(Value x, int axis) { return x - log_sum_exp(x, axis); }
Value softmax(Value x, int axis) { return exp(log_softmax(x, axis)); }

Value cumsum(Value x, int axis, bool reverse) {
    CumSum op;
    op.axis = x.get_shape().normalize_axis(axis);
    op.reverse = reverse;
    return apply_single_input_op(op, x, x.get_shape());
}

void CumSum::build_gradient(BackwardContext& context) const {
    context.accumulate_gradient(x, cumsum(context.get_output_gradient(), axis, !reverse));
}

Value sum_all(Value x) { return sum_to(x, {}); }
Value mean_all(Value x) { return sum_all(x) / static_cast<double>(x.get_element_count()); }

Value sum_to(Value x, const Shape& shape) {
    const int extra_axis_count = x.get_shape().get_rank() - shape.get_rank();
    for (int axis = 0; axis < x.get_shape().get_rank(); ++axis) {
        if (axis < extra_axis_count || shape[axis - extra_axis_count] == 1) x = sum(x, axis);
    }
    return reshape(x, shape);
}

AxisView::AxisView(const Shape& shape, int axis) : length(shape[axis]) {
    for (int i = 0; i < axis; ++i) outer *= shape[i];
    for (int i = axis + 1; i < shape.get_rank(); ++i) inner *= shape[i];
}

}  // namespace rung
