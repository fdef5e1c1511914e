// The optimizer formulas, shared by scalar, SIMD and GPU code. All three methods are cases of:
//
//     g = gradient_scale * gradient + coupled_decay * w
//     m = beta1 * m + alpha1 * g
//     v = beta2 * v + alpha2 * g^2
//     w = decay_factor * w - step_size * m / (sqrt(v * bias_correction2) + epsilon)
//
// SGD has no v and no denominator. The functions are always inlined, so that the linker cannot
// substitute a copy compiled for another ISA.
#pragma once

#include "engine/ops/optimizer_step.h"

namespace rung {

template <class Number>
struct OptimizerCoefficients {
    Number gradient_scale, coupled_decay;
    Number beta1, alpha1, beta2, alpha2;
    Number decay_factor, step_size, bias_correction2, epsilon;

    // `scale` is null without gradient clipping.
    [[gnu::always_inline]] RUNG_HOST_DEVICE static OptimizerCoefficients from_hyperparameters(
        const OptimizerHyperparameters& options, const double* scalars, const double* scale) {
        const bool is_sgd = options.method == OptimizerMethod::sgd;
        const bool is_decoupled = options.method == OptimizerMethod::adamw;
        const double learning_rate = scalars[step_learning_rate] * options.learning_rate_scale;
        return {Number(scale == nullptr ? 1 : *scale),
                Number(is_decoupled ? 0 : options.weight_decay),
                Number(options.beta1),
                Number(is_sgd ? 1 : 1 - options.beta1),
                Number(options.beta2),
                Number(1 - options.beta2),
                Number(is_decoupled ? 1 - learning_rate * options.weight_decay : 1),
                Number(is_sgd ? learning_rate : learning_rate * scalars[step_bias_correction1]),
                Number(scalars[step_bias_correction2]),
                Number(options.epsilon)};
    }

    template <class T>
    [[gnu::always_inline]] RUNG_HOST_DEVICE void apply_sgd(const T& gradient, T& w, T& m) const {
        m = beta1 * m + (gradient_scale * gradient + coupled_decay * w);
        w = w - step_size * m;
    }

    template <class T, class Root>
    [[gnu::always_inline]] RUNG_HOST_DEVICE void apply_adam(const T& gradient, T& w, T& m, T& v,
                                                            Root square_root) const {
        const T g = gradient_scale * gradient + coupled_decay * w;
        m = beta1 * m + alpha1 * g;
        v = beta2 * v + alpha2 * g * g;
        w = decay_factor * w - step_size * m / (square_root(v * bias_correction2) + epsilon);
    }
};

}  // namespace rung
