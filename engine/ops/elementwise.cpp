#include "engine/ops/elementwise.h"

#include <utility>

#include "engine/ops/autograd.h"
#include "engine/ops/layout.h"
#include "engine/ops/reduction.h"

namespace rung {
namespace {

std::string to_string(UnaryFunction function) {
    constexpr const char* names[] = {"cast",    "negate",   "abs",          "relu",
                                     "sqrt",    "exp",      "log",          "tanh",
                                     "sigmoid", "softplus", "log_softplus", "log_one_minus_exp"};
    return names[std::to_underlying(function)];
}

std::string to_string(BinaryFunction function) {
    constexpr const char* names[] = {"add",     "subtract", "multiply", "divide",         "minimum",
                                     "maximum", "greater",  "atan2",    "log_normal_mass"};
    return names[std::to_underlying(function)];
}

}  // namespace

Value apply_unary(UnaryFunction function, Value x) {
    Unary op;
    op.function = function;
    x.graph().check_operands(is_floating(x.get_dtype()), op.get_name(), "a floating dtype", {x});
    return apply_single_input_op(op, x, x.get_shape());
}

Value cast(Value x, DType dtype) {
    if (x.get_dtype() == dtype) return x;
    return x.graph().apply_op(Unary(), {{Unary::x, x}}, {dtype, x.get_shape()});
}

Value stop_gradient(Value x) {
    Unary op;
    op.differentiable = false;
    return apply_single_input_op(op, x, x.get_shape());
}

void Unary::build_gradient(BackwardContext& context) const {
    if (!differentiable) return;
    const Value dy = context.get_output_gradient();
    if (function == UnaryFunction::identity)
        return context.accumulate_gradient(x, cast(dy, context[x].get_dtype()));
    UnaryGradient op;
    op.function = function;
    const Value saved_x = function == UnaryFunction::relu ? context[y] : context[x];
    context.accumulate_gradient(x, op, {{op.dy, dy}, {op.x, saved_x}, {op.y, context[y]}});
}

Value apply_binary(BinaryFunction function, Operand a, Operand b) {
    const Value tensor = a.value ? a.value : b.value;
    Graph& graph = tensor.graph();
    const DType dtype = tensor.get_dtype();
    const Value lhs = a.value ? a.value : graph.add_filled_constant(dtype, {}, a.number);
    const Value rhs = b.value ? b.value : graph.add_filled_constant(dtype, {}, b.number);
    const std::optional<Shape> shape = broadcast_shapes(lhs.get_shape(), rhs.get_shape());
    graph.check_operands(shape && rhs.get_dtype() == dtype && is_floating(dtype),
                         to_string(function), "equal floating dtypes and broadcastable shapes",
                         {lhs, rhs});
    Binary op;
    op.function = function;
    return graph.apply_op(op, {{Binary::lhs, lhs}, {Binary::rhs, rhs}}, {dtype, *shape});
}

void Binary::build_gradient(BackwardContext& context) const {
    if (function == BinaryFunction::greater) return;
    const Value dy = context.get_output_gradient();
    for (const InputSlot slot : {lhs, rhs}) {
        if (!context.needs_input_gradient(slot)) continue;
        BinaryGradient op;
        op.function = function;
        op.is_lhs = slot == lhs;
        // The gradients of add and subtract do not read the operands, which can be freed early.
        Value dx = function == BinaryFunction::subtract && slot == rhs ? -dy : dy;
        if (function != BinaryFunction::add && function != BinaryFunction::subtract) {
            const Bindings inputs = {
                {op.lhs, context[lhs]}, {op.rhs, context[rhs]}, {op.y, context[y]}, {op.dy, dy}};
            dx = context.get_graph().apply_op(op, inputs, context[y].get_type());
        }
        context.accumulate_gradient(slot, sum_to(dx, context[slot].get_shape()));
    }
}

std::string Unary::get_name() const {
    return differentiable ? to_string(function) : "stop_gradient";
}
std::string UnaryGradient::get_name() const { return to_string(function) + "_gradient"; }
std::string Binary::get_name() const { return to_string(function); }
std::string BinaryGradient::get_name() const { return to_string(function) + "_gradient"; }

}  // namespace rung
