#include "engine/ops/convolution.h"

#include "engine/ops/autograd.h"

namespace rung {

Value convolution(Value x, Value weight, Index stride, Index padding) {
    Graph& graph = x.graph();
    const Shape& shape = weight.get_shape();
    graph.check_operands(
        shape.get_rank() == 4 && x.get_shape().get_rank() == 4 && shape[3] == x.get_shape()[3] &&
            weight.get_dtype() == get_accumulator_dtype(x.get_dtype()),
        "convolution", "x [batch, height, width, in] and weight [out, height, width, in]",
        {x, weight});
    graph.set_layout(weight, TensorLayout::ohwi);
    Window window = make_window("convolution", x, shape[1], shape[2], stride, padding);
    window.out_channels = shape[0];
    return apply_window_op<Convolution>(window, x,
                                        {{Convolution::x, x}, {Convolution::weight, weight}});
}

void Convolution::build_gradient(BackwardContext& context) const {
    const Value dy = context.get_output_gradient();
    // dx comes first: it is the last consumer of the weight, which can then be updated immediately.
    if (context.needs_input_gradient(x)) {
        const auto op = make_window_op<ConvolutionInputGradient>(window);
        const Value residual = context.take_gradient(x);
        context.accumulate_gradient(
            x, op, {{op.dy, dy}, {op.weight, context[weight]}, {op.residual, residual}});
    }
    if (context.needs_input_gradient(weight)) {
        const auto op = make_window_op<ConvolutionWeightGradient>(window);
        context.accumulate_gradient(weight, op, {{op.x, context[x]}, {op.dy, dy}});
    }
}

double ConvolutionOp::count_flops(const Node& /*node*/) const {
    return 2.0 * window.batch * window.out_height * window.out_width *
           window.get_weight_shape().get_element_count();
}

}  // namespace rung
