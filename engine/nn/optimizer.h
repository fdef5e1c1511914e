// Extends a graph that ends in a loss to a training step: gradients, all-reduce, gradient clipping
// and the weight update. One optimizer can serve several graphs over the same parameters.
#pragma once

#include "engine/graph/program.h"
#include "engine/nn/layers.h"
#include "engine/ops/optimizer_step.h"

namespace rung {

struct OptimizerOptions {
    OptimizerHyperparameters hyperparameters;
    // If positive, the gradients are scaled so that their global norm is at most clip_norm.
    double clip_norm = 0;
    // By parameter name. If unset, every parameter has the scale 1, and has weight decay.
    std::function<double(const std::string&)> get_learning_rate_scale;
    std::function<bool(const std::string&)> has_weight_decay;
};

// The gradients of the global loss for the trainable parameters. `loss` is this rank's term of it.
std::vector<Value> build_parameter_gradients(Value loss, const Layers& layers);

// Appends an OptimizerStep. `moments` has the first moment and, except for SGD, the second.
void append_optimizer_step(const OptimizerHyperparameters& hyperparameters, Value weight,
                           Value gradient, std::pair<Value, Value> moments, Value scalars,
                           Value gradient_scale = {});

class Optimizer {
public:
    Optimizer(Backend& backend, OptimizerOptions options)
        : backend_(backend), options_(std::move(options)) {}

    // Call it once per graph, after the last layer.
    void minimize(Value loss, const Layers& layers);
    // Runs a program of such a graph. The caller must have written its other inputs.
    void step(Program& program, double learning_rate);

    // The complete optimizer state. `minimize` creates the moments.
    const std::map<std::string, Variable>& get_moments() const { return moments_; }
    Index get_step_count() const { return step_count_; }
    void set_step_count(Index step_count) { step_count_ = step_count; }

private:
    Value get_moment(const std::string& name, Value weight);

    Backend& backend_;
    OptimizerOptions options_;
    std::map<std::string, Variable> moments_;
    Index step_count_ = 0;
};

}  // namespace rung
