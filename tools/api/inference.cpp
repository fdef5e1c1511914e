#include "engine/core/error.h"
#include "engine/graph/program.h"
#include "engine/nn/layers.h"
#include "tools/api/api.h"
#include "tools/evaluation/prefetch.h"
#include "tools/inference/ensemble.h"
#include "tools/inference/input_binder.h"
#include "tools/training/run_directory.h"
#include "tools/training/swa_averager.h"

namespace rung {
namespace {

Json estimate_prediction_cost(const Model& model) {
    const auto backend = make_backend({}, {});
    Parameters parameters(*backend, 0);
    parameters.set_initial_state(model.weights, model.source.string());
    const PreparedInputs empty_inputs = model.preprocessing.get_input().allocate_inputs(0);
    Graph graph;
    Layers layers(graph, parameters, Mode::prediction);
    const std::vector<Value> views =
        InputBinder(model, empty_inputs).declare_constant_views(graph, 1);
    const Value output = build_ensemble(model, views, layers).head_parameters;
    double flops = 0;
    for (const Node& node : graph.nodes()) flops += node.op->count_flops(node);
    return {{"multiplies", static_cast<Index>(flops / 2)},
            {"working_bytes", Program(*backend, graph, {output}).get_arena_bytes()}};
}

}  // namespace

Json describe_model(const Model& model) {
    Index parameters = 0;
    Index bytes = 0;
    for (const auto& [name, tensor] : model.weights) {
        if (!is_norm_statistic(name)) parameters += tensor.get_element_count();
        bytes += tensor.get_byte_count();
    }
    Json json = {
        {"format_version", model_format_version},
        {"backbone", model.architecture.backbone.name},
        {"head", serialize_component(model.architecture.head)},
        {"classes", model.preprocessing.label_encoder.classes},
        {"grade", get_decoding_rule_names()[static_cast<std::size_t>(model.decoding_rule)]},
        {"calibration", model.calibration},
        {"members", model.member_count},
        {"flips", flip_names[static_cast<std::size_t>(model.flips)]},
        {"intervals",
         {{"coverage", model.conformal.coverage},
          {"per_class", model.conformal.per_class},
          {"set_aside", model.conformal.scores.size()},
          {"thresholds", model.conformal.thresholds}}},
        {"decisions",
         {{"costs", model.decisions.costs}, {"widest", model.decisions.max_interval_width}}},
        {"parameters", parameters},
        {"weight_bytes", bytes}};
    json.update(estimate_prediction_cost(model));
    if (model.preprocessing.find_image_transform()) {
        json["mean"] = model.normalization.mean;
        json["deviation"] = model.normalization.standard_deviation;
    }
    json["preprocessing"] = serialize_preprocessing(model.preprocessing);
    return json;
}

void apply_decision_overrides(const DecisionOverrides& overrides, Model& model) {
    const Index class_count = model.architecture.classes;
    if (overrides.coverage) {
        if (!(*overrides.coverage >= min_coverage && *overrides.coverage <= max_coverage)) {
            throw make_argument_error("coverage must be in [{}, {}], got {}", min_coverage,
                                      max_coverage, *overrides.coverage);
        }
        model.conformal.coverage = *overrides.coverage;
    }
    model.conformal.per_class |= overrides.per_class;
    if (overrides.coverage || overrides.per_class) fit_thresholds(model.conformal, class_count);
    if (!overrides.costs) return;
    check_class_matrix(*overrides.costs, "costs", class_count);
    model.decisions.costs = *overrides.costs;
}

InferenceSession::InferenceSession(const Model& model, const InferenceOptions& options)
    : backend(make_backend(options.device, {options.thread_count})),
      predictor(model, *backend, get_activation_dtype(options.device, model.architecture.backbone),
                options.thread_count) {}

InputReader open_inputs(const Model& model, const std::vector<DataSource>& sources,
                        const InferenceOptions& options, bool require_labels) {
    const auto* path = sources.empty() ? nullptr : std::get_if<std::filesystem::path>(&sources[0]);
    return {model.preprocessing, sources, require_labels, options.thread_count,
            path && options.image_directory.empty() ? get_run_image_directory(model, *path)
                                                    : options.image_directory};
}

EvaluationResult evaluate_model(const Model& model, const DataSource& source,
                                const EvaluationOptions& options) {
    InferenceSession session(model, options);
    InputReader reader = open_inputs(model, {source}, options, /*require_labels=*/true);
    return evaluate_inputs(model, session.predictor, reader, get_source_name(source),
                           options.split);
}

PredictionSummary predict_inputs(const Model& model, const std::vector<DataSource>& sources,
                                 const InferenceOptions& options,
                                 const std::function<void(const PredictionChunk&)>& on_chunk) {
    InferenceSession session(model, options);
    InputReader reader = open_inputs(model, sources, options, /*require_labels=*/false);
    const bool has_labels = reader.has_labels();
    std::vector<PredictionResult> results;
    for_each_chunk(reader, get_chunk_row_count(model), [&](const InputChunk& chunk) {
        results.resize(chunk.rows.size());
        const BatchOutputs outputs = session.predictor.predict_batch(chunk, results);
        on_chunk({has_labels, chunk.rows, results, outputs.probabilities});
    });
    PredictionSummary summary{has_labels, reader.get_diagnostics()};
    if (const std::string warning = format_coverage_warning(model); !warning.empty())
        summary.messages.push_back(warning);
    return summary;
}

}  // namespace rung
