#include "engine/ops/matmul.h"

#include "engine/ops/autograd.h"
#include "engine/ops/reduction.h"

namespace rung {

static Value append_matmul(Value a, Value b, Value bias, bool transpose_a, bool transpose_b) {
    Graph& graph = a.graph();
    const DType dtype = a.get_dtype();
    graph.check_operands(a.get_shape().get_rank() == 2 && b.get_shape().get_rank() == 2 &&
                             dtype == b.get_dtype() && dtype == get_accumulator_dtype(dtype),
                         "matmul", "two matrices, both f32 or both f64", {a, b});
    MatMul op;
    op.transpose_a = transpose_a;
    op.transpose_b = transpose_b;
    op.rows = a.get_shape()[transpose_a ? 1 : 0];
    op.depth = a.get_shape()[transpose_a ? 0 : 1];
    op.columns = b.get_shape()[transpose_b ? 0 : 1];
    graph.check_operands(b.get_shape()[transpose_b ? 1 : 0] == op.depth, "matmul",
                         "equal inner dimensions", {a, b});
    graph.check_operands(!bias || bias.get_type() == TensorType{dtype, {op.columns}}, "matmul",
                         "a bias of shape [columns]", {a, b, bias});
    return graph.apply_op(op, {{MatMul::lhs, a}, {MatMul::rhs, b}, {MatMul::bias, bias}},
                          {dtype, {op.rows, op.columns}});
}

Value matmul(Value a, Value b, bool transpose_a, bool transpose_b) {
    return append_matmul(a, b, {}, transpose_a, transpose_b);
}

Value linear(Value x, Value weight, Value bias) {
    return append_matmul(x, weight, bias, false, true);
}

// For y = a b, da = dy b' and db = a' dy. The gradient of a transposed operand is transposed.
void MatMul::build_gradient(BackwardContext& context) const {
    const Value a = context[lhs];
    const Value b = context[rhs];
    const Value dy = context.get_output_gradient();
    if (context.needs_input_gradient(lhs)) {
        context.accumulate_gradient(lhs, transpose_a ? matmul(b, dy, transpose_b, true)
                                                     : matmul(dy, b, false, !transpose_b));
    }
    if (context.needs_input_gradient(rhs)) {
        context.accumulate_gradient(rhs, transpose_b ? matmul(dy, a, true, transpose_a)
                                                     : matmul(a, dy, !transpose_a, false));
    }
    if (context.needs_input_gradient(bias))
        context.accumulate_gradient(bias, sum_to(dy, {columns}));
}

}  // namespace rung
