#include "engine/nn/optimizer.h"

#include <ranges>

#include "engine/ops/autograd.h"
#include "engine/ops/ops.h"

namespace rung {

constexpr const char* scalars_input_name = "step_scalars";

// min(1, max_norm / norm), with PyTorch's epsilon for a norm of zero. Null without clipping.
static Value build_clipping_scale(const std::vector<Value>& gradients, double max_norm) {
    if (!(max_norm > 0) || gradients.empty()) return {};
    Value squared_norm;
    for (const Value gradient : gradients) {
        const Value term = sum_all(slice(channel_sums(gradient), 1, 1, 0));
        squared_norm = squared_norm ? squared_norm + term : term;
    }
    return minimum(max_norm / (sqrt(squared_norm) + 1e-6), 1);
}

std::vector<Value> build_parameter_gradients(Value loss, const Layers& layers) {
    std::vector<Value> weights;
    for (const auto& [name, weight] : layers.get_trainable_parameters()) weights.push_back(weight);
    std::vector<Value> results = gradients(loss, weights);
    ProcessGroup* group = layers.get_shard().process_group;
    for (Value& gradient : results) gradient = start_all_reduce(gradient, group);
    // The all-reduces of the last layers start first, so they are awaited first.
    for (Value& gradient : std::views::reverse(results))
        gradient = wait_all_reduce(gradient, group);
    return results;
}

void append_optimizer_step(const OptimizerHyperparameters& hyperparameters, Value weight,
                           Value gradient, std::pair<Value, Value> moments, Value scalars,
                           Value gradient_scale) {
    OptimizerStep op;
    op.hyperparameters = hyperparameters;
    weight.graph().append_node(op, {{op.weight, weight},
                                    {op.gradient, gradient},
                                    {op.first_moment, moments.first},
                                    {op.second_moment, moments.second},
                                    {op.scalars, scalars},
                                    {op.gradient_scale, gradient_scale}});
}

void Optimizer::minimize(Value loss, const Layers& layers) {
    Graph& graph = layers.get_graph();
    const std::vector<Value> gradients = build_parameter_gradients(loss, layers);
    const Value scalars = graph.input(scalars_input_name, {DType::f64, {step_scalar_count}});
    const Value scale = build_clipping_scale(gradients, options_.clip_norm);
    for (std::size_t i = 0; i < gradients.size(); ++i) {
        const auto& [name, weight] = layers.get_trainable_parameters()[i];
        OptimizerHyperparameters hyperparameters = options_.hyperparameters;
        if (options_.get_learning_rate_scale)
            hyperparameters.learning_rate_scale *= options_.get_learning_rate_scale(name);
        if (options_.has_weight_decay && !options_.has_weight_decay(name))
            hyperparameters.weight_decay = 0;
        const bool is_sgd = hyperparameters.method == OptimizerMethod::sgd;
        const Value first = get_moment(name + ".first", weight);
        const Value second = is_sgd ? Value() : get_moment(name + ".second", weight);
        graph.set_label(name);
        append_optimizer_step(hyperparameters, weight, gradients[i], {first, second}, scalars,
                              scale);
    }
    graph.set_label("");
}

Value Optimizer::get_moment(const std::string& name, Value weight) {
    Variable& moment = moments_[name];
    if (!moment) moment = backend_.create_variable(Tensor(weight.get_dtype(), weight.get_shape()));
    return weight.graph().add_variable(moment);
}

void Optimizer::step(Program& program, double learning_rate) {
    const auto step_number = static_cast<std::int32_t>(++step_count_);
    const std::span<double> scalars = program.input(scalars_input_name).values<double>();
    const OptimizerHyperparameters& hyperparameters = options_.hyperparameters;
    scalars[step_learning_rate] = learning_rate;
    scalars[step_bias_correction1] = 1 / (1 - std::pow(hyperparameters.beta1, step_count_));
    scalars[step_bias_correction2] = 1 / (1 - std::pow(hyperparameters.beta2, step_count_));
    program.input(Layers::step_input_name).values<std::int32_t>()[0] = step_number;
    program.run();
}

}  // namespace rung
