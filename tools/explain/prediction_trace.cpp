#include "tools/explain/prediction_trace.h"

#include "engine/backends/reference/reference_backend.h"
#include "engine/ops/ops.h"

namespace rung {

PredictionTrace trace_prediction(const Model& model, Predictor& predictor,
                                 const PreparedInputs& inputs, std::int32_t row) {
    const RowIndices rows(&row, 1);
    const BatchOutputs outputs = predictor.compute_outputs(inputs, rows);
    const Probabilities p = get_probability_row(outputs.probabilities, 0);

    const Architecture& architecture = model.architecture;
    Graph graph;
    const Value parameters =
        graph.constant(predictor.get_forward_pass(inputs).compute_head_parameters(inputs, rows));
    const auto backend = make_reference_backend();
    Program program(
        *backend, graph,
        {parameters, calibrate_parameters(architecture, model.calibration, parameters),
         linspace(graph, -1, 1, architecture.classes + 1),
         compute_calibrated_log_probabilities(architecture, model.calibration, parameters)});
    program.run();
    const auto read_output = [&](int index) {
        return std::vector(std::from_range, program.output(index).values<double>());
    };
    const std::string& head = architecture.head.name;
    const bool has_bins = head == "normal" || head == "logistic" || head == "cauchy";
    return {read_output(0),
            read_output(1),
            has_bins ? read_output(2) : std::vector<double>(),
            read_output(3),
            {p.begin(), p.end()},
            make_prediction(model, outputs, 0),
            outputs.ood_scores.values<float>()[0]};
}

}  // namespace rung
