// `where` evaluates both branches. Overflow in the unselected branch does not affect the result.
#include "engine/io/onnx_math.h"

#include <numeric>
#include <utility>

#include "engine/core/error.h"

namespace rung::onnx {
namespace {

ValueInfo exp(const ValueInfo& x) { return apply_operator("Exp", {x}); }
ValueInfo log(const ValueInfo& x) { return apply_operator("Log", {x}); }

// c_0 + c_1 x + c_2 x^2 + ...
ValueInfo evaluate_polynomial(const ValueInfo& x, const std::vector<double>& c) {
    Operand total = c.back();
    for (auto term = c.rbegin() + 1; term != c.rend(); ++term) total = total * x + *term;
    return total.value;
}

// Above this magnitude, adding 1 has a relative error under 1e-6. Below it, the series do.
constexpr double series_threshold = 0.1;

ValueInfo log1p(const ValueInfo& x) {
    const ValueInfo series =
        x * evaluate_polynomial(x, {1, -1. / 2, 1. / 3, -1. / 4, 1. / 5, -1. / 6});
    return where(abs(x) > series_threshold, log(1 + x), series);
}

ValueInfo expm1(const ValueInfo& x) {
    const ValueInfo series = x * evaluate_polynomial(x, {1, 1. / 2, 1. / 6, 1. / 24, 1. / 120});
    return where(abs(x) > series_threshold, exp(x) - 1, series);
}

// The Sigmoid of ONNX runtimes has an absolute error that is too large for small results.
ValueInfo sigmoid(const ValueInfo& x) { return exp(minimum(x, 0)) / (1 + exp(-abs(x))); }

ValueInfo softplus(const ValueInfo& x) { return maximum(x, 0) + log1p(exp(-abs(x))); }

// Thresholds that differ in f64 may be equal in float32; their bin's result must stay finite.
ValueInfo log_one_minus_exp(const ValueInfo& x) {
    constexpr double max_argument = -1e-30;
    return where(x > -M_LN2, log(-expm1(minimum(x, max_argument))), log1p(-exp(x)));
}

ValueInfo atan2(const ValueInfo& y, const ValueInfo& x) {
    const ValueInfo angle = apply_operator("Atan", {y / x});
    return where(0 > x, angle + where(0 > y, -M_PI, M_PI), angle);
}

ValueInfo log_normal_density(const ValueInfo& z) {
    return scalar::log_normal_density(0) - 0.5 * z * z;
}

// log P(Z > z). For large z, 1 - erf cancels, so Laplace's continued fraction is used:
//     P(Z > z) = density(z) / (z + 1 / (z + 2 / (z + 3 / (z + ...))))
ValueInfo log_normal_tail(const ValueInfo& z) {
    constexpr double tail_threshold = 2;
    constexpr int term_count = 18;  // for an error of 1e-7 at the threshold
    ValueInfo fraction = z;
    for (int term = term_count; term > 0; --term) fraction = z + term / fraction;
    return where(z > tail_threshold, log_normal_density(z) - log(fraction),
                 log(0.5 - 0.5 * apply_operator("Erf", {z * M_SQRT1_2})));
}

// For a narrow bin, the two tail probabilities cancel. Its mass is then the integral of the
// density's Taylor series about the midpoint m: for a width w,
//     w density(m) (1 + w^2 (m^2 - 1) / 24 + w^4 (m^4 - 6 m^2 + 3) / 1920)
ValueInfo log_normal_mass(const ValueInfo& a, const ValueInfo& b) {
    constexpr double series_limit = 0.5;  // of w (1 + |m|); the next term is then under 1e-6
    const ValueInfo w = b - a;
    const ValueInfo m = 0.5 * (a + b);
    const ValueInfo w2 = w * w;
    const ValueInfo m2 = m * m;
    const ValueInfo correction =
        w2 * ((m2 - 1) / 24 + w2 * evaluate_polynomial(m2, {3, -6, 1}) / 1920);
    const ValueInfo by_series = log(maximum(w, 1e-30) * (1 + correction)) + log_normal_density(m);

    // Reflected to positive z, where the tail probabilities are small.
    const ValueInfo inner_tail = log_normal_tail(maximum(a, -b));
    const ValueInfo by_tails =
        inner_tail + log_one_minus_exp(log_normal_tail(maximum(b, -a)) - inner_tail);
    return where(w * (1 + abs(m)) > series_limit, by_tails, by_series);
}

}  // namespace

ValueInfo apply_function(UnaryFunction function, const ValueInfo& x) {
    switch (function) {
        case UnaryFunction::identity: return x;
        case UnaryFunction::negate: return -x;
        case UnaryFunction::abs: return abs(x);
        case UnaryFunction::relu: return apply_operator("Relu", {x});
        case UnaryFunction::sqrt: return apply_operator("Sqrt", {x});
        case UnaryFunction::exp: return exp(x);
        case UnaryFunction::log: return log(x);
        case UnaryFunction::tanh: return apply_operator("Tanh", {x});
        case UnaryFunction::sigmoid: return sigmoid(x);
        case UnaryFunction::softplus: return softplus(x);
        case UnaryFunction::log_softplus:
            return where(x > scalar::softplus_exp_threshold, log(softplus(x)), x);
        case UnaryFunction::log_one_minus_exp: return log_one_minus_exp(x);
    }
    throw make_internal_error("function is {}, expected a UnaryFunction enumerator",
                              std::to_underlying(function));
}

ValueInfo apply_function(BinaryFunction function, const ValueInfo& a, const ValueInfo& b) {
    switch (function) {
        case BinaryFunction::add: return a + b;
        case BinaryFunction::subtract: return a - b;
        case BinaryFunction::multiply: return a * b;
        case BinaryFunction::divide: return a / b;
        case BinaryFunction::minimum: return minimum(a, b);
        case BinaryFunction::maximum: return maximum(a, b);
        case BinaryFunction::greater: return where(a > b, 1, 0);
        case BinaryFunction::atan2: return atan2(a, b);
        case BinaryFunction::log_normal_mass: return log_normal_mass(a, b);
    }
    throw make_internal_error("function is {}, expected a BinaryFunction enumerator",
                              std::to_underlying(function));
}

ValueInfo sum(const ValueInfo& x, Index axis) {
    return apply_operator("ReduceSum", {x, x.builder->add_integers({axis})});
}

ValueInfo log_sum_exp(const ValueInfo& x, Index axis) {
    const ValueInfo max_value = apply_operator("ReduceMax", {x}, {{"axes", Integers{axis}}});
    return max_value + log(sum(exp(x - max_value), axis));
}

// ONNX has no cumulative minimum, so this takes minima over windows of 2, 4, 8, ... elements.
ValueInfo enforce_unimodality(const ValueInfo& p, Index length) {
    constexpr double padding = 2;  // greater than any probability
    const Tensor indices(DType::f32, {length});
    std::ranges::iota(indices.values<float>(), 0);
    const ValueInfo index = p.builder->add_constant(indices);
    const ValueInfo mode = apply_operator(
        "Cast", {apply_operator("ArgMax", {p}, {{"axis", Index{1}}})}, {{"to", Index{float32}}});
    ValueInfo left = where(index > mode, padding, p);
    ValueInfo right = where(mode > index, padding, p);
    for (Index step = 1; step < length; step *= 2) {
        left = minimum(left, slice_with_padding(left, {2, 1, length, step, length, padding}));
        right = minimum(right, slice_with_padding(right, {2, 1, length, -step, length, padding}));
    }
    return minimum(left, right);
}

}  // namespace rung::onnx
