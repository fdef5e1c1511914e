// The optimizer step for one weight tensor. It is a node, so that it runs on the weight's device.
#pragma once

#include "engine/graph/graph.h"

namespace rung {

enum class OptimizerMethod {
    adam,   // with weight decay added to the gradient
    adamw,  // with decoupled weight decay
    sgd,    // with momentum
};

struct OptimizerHyperparameters {
    OptimizerMethod method = OptimizerMethod::adam;
    double weight_decay = 0;
    double beta1 = 0.9;  // also the momentum of SGD
    double beta2 = 0.999;
    double epsilon = 1e-8;
    double learning_rate_scale = 1;
};

// Indices into the f64 operand `scalars`, which changes with each step t.
enum StepScalar : int {
    step_learning_rate,
    step_bias_correction1,  // 1 / (1 - beta1^t)
    step_bias_correction2,  // 1 / (1 - beta2^t)
    step_scalar_count,
};

// second_moment is null for SGD. gradient_scale is an f64 scalar from gradient clipping, or null.
struct OptimizerStep : Op {
    static constexpr InputSlot weight{0}, gradient{1}, first_moment{2}, second_moment{3};
    static constexpr InputSlot scalars{4}, gradient_scale{5};
    OptimizerHyperparameters hyperparameters;

    std::string get_name() const override { return "optimizer_step"; }
    bool mutates_input(InputSlot slot) const override {
        return slot == weight || slot == first_moment || slot == second_moment;
    }
    bool is_scheduled_early() const override { return true; }
};

}  // namespace rung
