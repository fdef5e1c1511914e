#include "models/head_evaluation.h"

#include <algorithm>
#include <cmath>

#include "engine/backends/reference/reference_backend.h"
#include "engine/core/error.h"
#include "engine/graph/program.h"
#include "engine/ops/autograd.h"
#include "models/losses/losses.h"
#include "models/model.h"

namespace rung {

static Index count_head_parameters(const ComponentConfig& head, Index classes, Backend& backend) {
    Parameters weights(backend, 0);
    Graph graph;
    const Layers layers(graph, weights, Mode::prediction);
    const Value features = graph.input("features", {DType::f32, {1, 1}});
    return head_parameters({{"linear"}, head, classes}, features, layers).get_element_count();
}

HeadEvaluation evaluate_head(const ComponentConfig& head, Index classes,
                             const std::vector<double>& parameters, std::int32_t label) {
    const auto backend = make_reference_backend();
    const Index count = count_head_parameters(head, classes, *backend);
    if (std::ssize(parameters) != count) {
        throw make_argument_error("head {} with {} classes takes {} parameters, got {}", head.name,
                                  classes, count, parameters.size());
    }
    const ConfiguredHead configured(head, classes);
    Graph graph;
    const Value input = graph.constant(Tensor::of({1, count}, parameters));
    const auto convert_parameters = configured.head.from_paper_parameters;
    const Value converted = convert_parameters ? convert_parameters(input) : input;
    const LossInputs batch{configured, converted, configured.compute_log_probabilities(converted),
                           graph.constant(Tensor::of<std::int32_t>({1}, {label}))};
    const Value ot = compute_sample_losses({"ot"}, batch);
    const Value nll = compute_sample_losses({"cross_entropy"}, batch);

    Program program(*backend, graph,
                    {batch.log_p, ot, nll, gradients(ot, {input})[0], gradients(nll, {input})[0]});
    program.run();
    // In every unimodal head, the parameters after the first are scales or steps.
    bool in_range = !configured.head.always_unimodal ||
                    *std::min_element(parameters.begin() + 1, parameters.end()) >= 0;
    const auto read_output = [&](int index) {
        const std::span<double> values = program.output(index).values<double>();
        for (const double value : values) in_range = in_range && std::isfinite(value);
        return std::vector<double>(values.begin(), values.end());
    };
    HeadEvaluation evaluation{read_output(0), read_output(1)[0], read_output(2)[0], read_output(3),
                              read_output(4)};
    if (in_range) return evaluation;
    throw make_argument_error("parameters {} are outside the range of head {}", parameters,
                              head.name)
        .with_hint(
            "Scales, rates and steps are positive, p is in (0, 1), and thresholds increase.");
}

}  // namespace rung
