#include "engine/nn/running_mean.h"

#include "engine/nn/optimizer.h"
#include "engine/ops/elementwise.h"

namespace rung {

RunningMean::RunningMean(Backend& backend, const std::map<std::string, Variable>& variables) {
    Graph graph;
    const Value scalars = graph.input("scalars", {DType::f64, {step_scalar_count}});
    for (const auto& [name, variable] : variables) {
        const Tensor zeros(variable.get_type().dtype, variable.get_type().shape);
        const Value mean = graph.add_variable(means_[name] = backend.create_variable(zeros));
        const Value momentum = graph.add_variable(backend.create_variable(zeros));
        graph.set_label(name);
        append_optimizer_step({.method = OptimizerMethod::sgd, .beta1 = 0}, mean,
                              mean - graph.add_variable(variable), {momentum, Value()}, scalars);
    }
    program_.emplace(backend, graph, std::vector<Value>());
}

void RunningMean::update_means() {
    const std::span<double> scalars = program_->input("scalars").values<double>();
    std::ranges::fill(scalars, 1 / static_cast<double>(++count_));
    program_->run();
}

}  // namespace rung
