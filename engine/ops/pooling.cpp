#include "engine/ops/pooling.h"

#include "engine/ops/autograd.h"
#include "engine/ops/elementwise.h"
#include "engine/ops/layout.h"

namespace rung {

Value max_pool(Value x, Index size, Index stride, Index padding) {
    x.graph().check_operands(size <= 16 && padding < size, "max_pool", "padding < size <= 16", {x});
    const Window window = make_window("max_pool", x, size, size, stride, padding);
    const Value indices = x.graph().add_value({DType::u8, window.get_output_shape()});
    return apply_window_op<MaxPool>(window, x, {{MaxPool::x, x}, {MaxPool::indices, indices}});
}

void MaxPool::build_gradient(BackwardContext& context) const {
    context.accumulate_gradient(x, make_window_op<MaxPoolGradient>(window),
                                {{MaxPoolGradient::dy, context.get_output_gradient()},
                                 {MaxPoolGradient::indices, context[indices]}});
}

Value average_pool(Value x, Index size, Index stride, Index padding) {
    const Window window = make_window("average_pool", x, size, size, stride, padding);
    return apply_window_op<AveragePool>(window, x, {{AveragePool::x, x}});
}

Value global_average_pool(Value x) {
    const Window window = make_window("average_pool", x, x.get_shape()[1], x.get_shape()[2], 1, 0);
    if (window.in_height * window.in_width > 1)
        x = apply_window_op<AveragePool>(window, x, {{AveragePool::x, x}});
    return cast(reshape(x, {window.batch, window.in_channels}),
                get_accumulator_dtype(x.get_dtype()));
}

void AveragePool::build_gradient(BackwardContext& context) const {
    context.accumulate_gradient(x, make_window_op<AveragePoolGradient>(window),
                                {{AveragePoolGradient::dy, context.get_output_gradient()}});
}

}  // namespace rung
