// The optimizer step: one pass over weights and moments, with the formulas of the reference kernel.
// The compiler vectorizes these loops.
#include "engine/backends/cpu/simd/vector.h"
#include "engine/ops/optimizer_step_math.h"

namespace rung::cpu::RUNG_TARGET {

void update_weights(const OptimizerHyperparameters& options, const double* scalars,
                    const double* scale, const float* __restrict gradient,
                    float* __restrict weights, float* __restrict first_moment,
                    float* __restrict second_moment, Index count) {
    const auto step = OptimizerCoefficients<float>::from_hyperparameters(options, scalars, scale);
    if (options.method == OptimizerMethod::sgd) {
        for (Index i = 0; i < count; ++i) step.apply_sgd(gradient[i], weights[i], first_moment[i]);
        return;
    }
    const auto sqrt = [](float x) { return __builtin_sqrtf(x); };
    for (Index i = 0; i < count; ++i) {
        step.apply_adam(gradient[i], weights[i], first_moment[i], second_moment[i], sqrt);
    }
}

}  // namespace rung::cpu::RUNG_TARGET
