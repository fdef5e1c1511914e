// The formula of every elementwise op and of its derivatives, in f64, for all backends.
#pragma once

#include <cmath>

#include "engine/core/dtype.h"

namespace rung {

enum class UnaryFunction {
    identity,
    negate,
    abs,
    relu,
    sqrt,
    exp,
    log,
    tanh,
    sigmoid,
    softplus,
    log_softplus,
    log_one_minus_exp
};

enum class BinaryFunction {
    add,
    subtract,
    multiply,
    divide,
    minimum,
    maximum,
    greater,
    atan2,
    log_normal_mass
};

namespace scalar {

RUNG_HOST_DEVICE inline double sigmoid(double x) {
    const double exponential = std::exp(-std::fabs(x));
    return (x >= 0 ? 1 : exponential) / (1 + exponential);
}

RUNG_HOST_DEVICE inline double softplus(double x) {
    return (x > 0 ? x : 0) + std::log1p(std::exp(-std::fabs(x)));
}

// Below this x, softplus(x) equals e^x in f64, which can underflow.
constexpr double softplus_exp_threshold = -40;

// log(1 - e^x) for x < 0, in the form that avoids cancellation (Maechler, 2012).
RUNG_HOST_DEVICE inline double log_one_minus_exp(double x) {
    return x > -M_LN2 ? std::log(-std::expm1(x)) : std::log1p(-std::exp(x));
}

RUNG_HOST_DEVICE inline double log_normal_density(double z) {
    constexpr double log_sqrt_two_pi = 0.91893853320467274178;
    return -z * z / 2 - log_sqrt_two_pi;
}

// From this z upward, the asymptotic series has an error below 2e-14, and erfc nears underflow.
constexpr double asymptotic_tail_threshold = 30;

// log P(Z > z) for z >= asymptotic_tail_threshold, by the series of the Mills ratio.
RUNG_HOST_DEVICE inline double compute_asymptotic_log_tail(double z) {
    const double r = 1 / (z * z);
    const double series = 1 - r * (1 - 3 * r * (1 - 5 * r * (1 - 7 * r * (1 - 9 * r))));
    return log_normal_density(z) + std::log(series / z);
}

// log P(a < Z < b). Two CDFs near 1 would cancel, so the interval is reflected to a + b > 0,
// where both upper-tail probabilities are small and have full relative precision.
template <class Erfc>
RUNG_HOST_DEVICE double log_normal_mass(double a, double b, Erfc&& evaluate_erfc) {
    const double lower = a + b > 0 ? a : -b;
    const double upper = a + b > 0 ? b : -a;
    if (lower < asymptotic_tail_threshold) {
        return std::log((evaluate_erfc(lower * M_SQRT1_2) - evaluate_erfc(upper * M_SQRT1_2)) / 2);
    }
    const double log_tail = compute_asymptotic_log_tail(lower);
    return log_tail + log_one_minus_exp(compute_asymptotic_log_tail(upper) - log_tail);
}

RUNG_HOST_DEVICE inline double log_normal_mass(double a, double b) {
    return log_normal_mass(a, b, [](double x) { return std::erfc(x); });
}

// Every function propagates NaN, so that divergence is visible in the loss.
RUNG_HOST_DEVICE inline double evaluate_function(UnaryFunction function, double x) {
    switch (function) {
        case UnaryFunction::identity: return x;
        case UnaryFunction::negate: return -x;
        case UnaryFunction::abs: return std::fabs(x);
        case UnaryFunction::relu: return x < 0 ? 0 : x;
        case UnaryFunction::sqrt: return std::sqrt(x);
        case UnaryFunction::exp: return std::exp(x);
        case UnaryFunction::log: return std::log(x);
        case UnaryFunction::tanh: return std::tanh(x);
        case UnaryFunction::sigmoid: return sigmoid(x);
        case UnaryFunction::softplus: return softplus(x);
        case UnaryFunction::log_softplus:
            return x < softplus_exp_threshold ? x : std::log(softplus(x));
        case UnaryFunction::log_one_minus_exp: return log_one_minus_exp(x);
    }
    return NAN;
}

// dy/dx, given y = function(x).
RUNG_HOST_DEVICE inline double evaluate_derivative(UnaryFunction function, double x, double y) {
    switch (function) {
        case UnaryFunction::identity: return 1;
        case UnaryFunction::negate: return -1;
        case UnaryFunction::abs: return (x > 0) - (x < 0);
        case UnaryFunction::relu: return y > 0;
        case UnaryFunction::sqrt: return 0.5 / y;
        case UnaryFunction::exp: return y;
        case UnaryFunction::log: return 1 / x;
        case UnaryFunction::tanh: return 1 - y * y;
        case UnaryFunction::sigmoid: return y * sigmoid(-x);
        case UnaryFunction::softplus: return sigmoid(x);
        case UnaryFunction::log_softplus:
            return x < softplus_exp_threshold ? 1 : sigmoid(x) / softplus(x);
        case UnaryFunction::log_one_minus_exp: return -1 / std::expm1(-x);
    }
    return NAN;
}

RUNG_HOST_DEVICE inline double evaluate_function(BinaryFunction function, double a, double b) {
    switch (function) {
        case BinaryFunction::add: return a + b;
        case BinaryFunction::subtract: return a - b;
        case BinaryFunction::multiply: return a * b;
        case BinaryFunction::divide: return a / b;
        case BinaryFunction::minimum: return b < a || b != b ? b : a;
        case BinaryFunction::maximum: return b > a || b != b ? b : a;
        case BinaryFunction::greater: return a > b;
        case BinaryFunction::atan2: return std::atan2(a, b);
        case BinaryFunction::log_normal_mass: return log_normal_mass(a, b);
    }
    return NAN;
}

// dy/da if is_lhs, else dy/db, given y = function(a, b). In a tie, a receives the gradient.
RUNG_HOST_DEVICE inline double evaluate_derivative(BinaryFunction function, bool is_lhs, double a,
                                                   double b, double y) {
    switch (function) {
        case BinaryFunction::add: return 1;
        case BinaryFunction::subtract: return is_lhs ? 1 : -1;
        case BinaryFunction::multiply: return is_lhs ? b : a;
        case BinaryFunction::divide: return is_lhs ? 1 / b : -y / b;
        case BinaryFunction::minimum:
        case BinaryFunction::maximum: return is_lhs == (y == a);
        case BinaryFunction::greater: return 0;
        case BinaryFunction::atan2: return (is_lhs ? b : -a) / (a * a + b * b);
        case BinaryFunction::log_normal_mass:
            return (is_lhs ? -1 : 1) * std::exp(log_normal_density(is_lhs ? a : b) - y);
    }
    return NAN;
}

// A zero gradient stays zero, even if `slope` is infinite.
RUNG_HOST_DEVICE inline double apply_chain_rule(double gradient, double slope) {
    return gradient == 0 ? 0 : gradient * slope;
}

}  // namespace scalar
}  // namespace rung
