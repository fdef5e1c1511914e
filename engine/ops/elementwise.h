// Elementwise functions of one or two tensors. Shapes broadcast as in NumPy, and dtypes must match.
// The formulas are in scalar_math.h.
#pragma once

#include "engine/graph/graph.h"
#include "engine/ops/scalar_math.h"

namespace rung {

// A tensor, or a scalar that takes the dtype of the other operand.
struct Operand {
    Operand(Value value) : value(value) {}
    Operand(double number) : number(number) {}

    Value value;
    double number = 0;
};

Value apply_unary(UnaryFunction function, Value x);
Value apply_binary(BinaryFunction function, Operand a, Operand b);

Value cast(Value x, DType dtype);
Value stop_gradient(Value x);

inline Value operator-(Value x) { return apply_unary(UnaryFunction::negate, x); }
inline Value abs(Value x) { return apply_unary(UnaryFunction::abs, x); }
inline Value relu(Value x) { return apply_unary(UnaryFunction::relu, x); }
inline Value sqrt(Value x) { return apply_unary(UnaryFunction::sqrt, x); }
inline Value exp(Value x) { return apply_unary(UnaryFunction::exp, x); }
inline Value log(Value x) { return apply_unary(UnaryFunction::log, x); }
inline Value tanh(Value x) { return apply_unary(UnaryFunction::tanh, x); }
inline Value sigmoid(Value x) { return apply_unary(UnaryFunction::sigmoid, x); }
inline Value softplus(Value x) { return apply_unary(UnaryFunction::softplus, x); }
inline Value log_softplus(Value x) { return apply_unary(UnaryFunction::log_softplus, x); }
inline Value log_sigmoid(Value x) { return -softplus(-x); }
// log(1 - e^x), for x < 0.
inline Value log_one_minus_exp(Value x) { return apply_unary(UnaryFunction::log_one_minus_exp, x); }

inline Value operator+(Operand a, Operand b) { return apply_binary(BinaryFunction::add, a, b); }
inline Value operator-(Operand a, Operand b) {
    return apply_binary(BinaryFunction::subtract, a, b);
}
inline Value operator*(Operand a, Operand b) {
    return apply_binary(BinaryFunction::multiply, a, b);
}
inline Value operator/(Operand a, Operand b) { return apply_binary(BinaryFunction::divide, a, b); }
inline Value minimum(Operand a, Operand b) { return apply_binary(BinaryFunction::minimum, a, b); }
inline Value maximum(Operand a, Operand b) { return apply_binary(BinaryFunction::maximum, a, b); }
// 1 where a > b, and 0 elsewhere.
inline Value greater(Operand a, Operand b) { return apply_binary(BinaryFunction::greater, a, b); }
inline Value atan2(Operand y, Operand x) { return apply_binary(BinaryFunction::atan2, y, x); }
// log P(a < Z < b) for a standard normal Z and a < b. It is also accurate in the tails.
inline Value log_normal_mass(Operand a, Operand b) {
    return apply_binary(BinaryFunction::log_normal_mass, a, b);
}

inline Value square(Value x) { return x * x; }
inline Value clamp(Value x, double low, double high) { return minimum(maximum(x, low), high); }

// The identity function converts x to the dtype of y.
struct Unary : SingleInputOp {
    UnaryFunction function = UnaryFunction::identity;
    bool differentiable = true;

    std::string get_name() const override;
    void build_gradient(BackwardContext& context) const override;
};

// For ReLU, whose derivative depends only on y, the operand x is also bound to y.
struct UnaryGradient : Op {
    static constexpr InputSlot dy{0}, x{1}, y{2};
    static constexpr OutputSlot dx{0};
    UnaryFunction function = UnaryFunction::identity;

    std::string get_name() const override;
};

struct Binary : Op {
    static constexpr InputSlot lhs{0}, rhs{1};
    static constexpr OutputSlot y{0};
    BinaryFunction function = BinaryFunction::add;

    std::string get_name() const override;
    void build_gradient(BackwardContext& context) const override;
    bool preserves_layout() const override { return true; }
};

// dx is the gradient of lhs or of rhs, in the shape of y.
struct BinaryGradient : Op {
    static constexpr InputSlot lhs{0}, rhs{1}, y{2}, dy{3};
    static constexpr OutputSlot dx{0};
    BinaryFunction function = BinaryFunction::add;
    bool is_lhs = true;

    std::string get_name() const override;
};

}  // namespace rung
