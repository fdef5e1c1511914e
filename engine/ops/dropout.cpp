#include "engine/ops/dropout.h"

#include "engine/ops/autograd.h"

namespace rung {

Value dropout(Value x, double rate, Value step, Random random, Index first_row) {
    x.graph().check_operands(
        rate >= 0 && rate < 1 && step.get_type() == TensorType{DType::i32, {1}}, "dropout",
        "a rate in [0, 1) and a step of type i32[1]", {x, step});
    if (rate == 0) return x;
    Dropout op;
    op.rate = rate;
    op.random = random;
    op.first_element = x.get_shape().with_dimension(0, first_row).get_element_count();
    return x.graph().apply_op(op, {{Dropout::x, x}, {Dropout::step, step}}, x.get_type());
}

void Dropout::build_gradient(BackwardContext& context) const {
    const Value dy = context.get_output_gradient();
    context.accumulate_gradient(x, *this, {{x, dy}, {step, context[step]}});
}

}  // namespace rung
