// The functions that front ends call. They read a path or data in memory, report progress through
// callbacks, and throw Error. They print nothing, and install no signal handler.
#pragma once

#include <functional>
#include <nlohmann/json.hpp>

#include "tools/evaluation/evaluation.h"
#include "tools/training/checkpointer.h"
#include "tools/training/trainer.h"

namespace rung {

using MessageCallback = std::function<void(const std::string&)>;

struct LoadOptions {
    int thread_count = 1;
    MessageCallback on_message = [](const std::string&) {};
};

// Returns a config for `source`, with the default model and hyperparameters set explicitly.
// `overrides` have the form KEY=VALUE, and take precedence over inferred values.
Config infer_config(const DataSource& source, const std::vector<std::string>& overrides = {},
                    const LoadOptions& options = {});

// serialize_config without the keys that have their default values.
Json config_to_minimal_json(const Config& config);

struct DataAudit {
    std::shared_ptr<const SampleSet> samples;
    std::optional<Dataset> dataset;  // empty if an error prevents splitting
    std::vector<Diagnostic> errors;  // each of these would make training fail
};

// Collects the data, device and pretrained-weight errors that would stop training. Throws only if
// `source` cannot be read at all. Here and in train_model, a default `source` means data.path.
DataAudit check_data(const Config& config, const DataSource& source,
                     const LoadOptions& options = {});

// Counts by split and class, image sizes, unreadable files, duplicates, diagnostics and errors.
Json serialize_audit(const DataAudit& audit);

struct RunOptions {
    std::filesystem::path output_directory;
    ExistingRunPolicy existing_run_policy = ExistingRunPolicy::fail;
    ExecutionContext execution;
};

struct RunResult {
    Json metrics;  // the contents of metrics.json; valid on rank 0 only
    std::string split_description;
    std::vector<Index> selected_epochs;  // per member; empty if the run was already completed
    double training_seconds = 0;
};

// Training completed, but its results could not be written. Resuming the run retries the write.
struct ResultWriteError : Error {
    using Error::Error;
};

// Locks options.output_directory, trains or resumes, and writes the model, metrics and report. Once
// cancellation is requested, it writes a checkpoint and throws CancelledError. With a process
// group, every rank must call it.
RunResult train_model(const Config& config, const DataSource& source, const RunOptions& options,
                      TrainingCallback& callback, CancellationToken& cancellation);

// Replacements for a model's stored interval and decision settings.
struct DecisionOverrides {
    std::optional<double> coverage;
    bool per_class = false;
    std::optional<ClassMatrix> costs;
};

void apply_decision_overrides(const DecisionOverrides& overrides, Model& model);

// The model's settings, parameter count, and the multiplies and memory of one prediction.
Json describe_model(const Model& model);

struct InferenceOptions {
    DeviceOptions device{.precision = "fp32"};
    int thread_count = 1;
    // The base of a table's image names. By default, the one that the model's run used.
    std::filesystem::path image_directory;
};

// A model compiled for a device. `model` must outlive the session.
struct InferenceSession {
    InferenceSession(const Model& model, const InferenceOptions& options);

    std::unique_ptr<Backend> backend;
    Predictor predictor;
};

InputReader open_inputs(const Model& model, const std::vector<DataSource>& sources,
                        const InferenceOptions& options, bool require_labels);

struct EvaluationOptions : InferenceOptions {
    // A split's name, "all", or empty for the samples not used for training or validation.
    std::string split;
};

EvaluationResult evaluate_model(const Model& model, const DataSource& source,
                                const EvaluationOptions& options = {});

// Consecutive inputs and their predictions. The spans are valid only during the callback.
struct PredictionChunk {
    bool has_labels = false;  // the same for every chunk
    std::span<const InputRow> rows;
    std::span<const PredictionResult> results;  // an error for each unreadable input
    Tensor probabilities;                       // f32 [rows, classes]
};

struct PredictionSummary {
    bool has_labels = false;
    std::vector<std::string> messages;
};

// Streams `sources` in order, so memory use does not depend on their size.
PredictionSummary predict_inputs(const Model& model, const std::vector<DataSource>& sources,
                                 const InferenceOptions& options,
                                 const std::function<void(const PredictionChunk&)>& on_chunk);

}  // namespace rung
