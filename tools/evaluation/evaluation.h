// Evaluates a saved model on labeled data, excluding the samples that it was fitted on.
//
// A run's split.csv has the hash of every sample. The model file has only a few truncated hashes:
// enough to detect its training data, but not to disclose it.
#pragma once

#include "data/dataset/input_reader.h"
#include "data/dataset/split_manifest.h"
#include "engine/core/diagnostic.h"
#include "models/metrics/metrics.h"
#include "tools/inference/predictor.h"

namespace rung {

std::vector<std::uint32_t> compute_fingerprints(const std::vector<SplitEntry>& entries);

// The metrics of the classes that `rule` decodes from `probabilities`, f32 [rows, classes].
Metrics compute_decoding_metrics(DecodingRule rule, std::span<const std::int32_t> labels,
                                 const Tensor& probabilities);

// All metrics, including the referral rates and, if the model has a cost matrix, the mean cost.
// `probabilities` is [rows, classes]; `groups` is as in `compute_metrics_with_intervals`.
Metrics compute_model_metrics(const Model& model, std::span<const std::int32_t> labels,
                              std::span<const float> probabilities,
                              std::span<const Prediction> predictions,
                              std::span<const std::int32_t> groups, int thread_count = 1);

struct EvaluationResult {
    Metrics metrics;
    Index excluded_count = 0;
    std::vector<std::string> messages;
};

// An invalid_argument error that another value of `split` avoids.
struct SplitSelectionError : Error {
    explicit SplitSelectionError(const Error& error) : Error(error) {}
};

// `source_name` is the location of errors. `split` is the name of a split, "all", or empty for the
// samples that were used for neither training nor validation.
EvaluationResult evaluate_inputs(const Model& model, Predictor& predictor, InputReader& reader,
                                 const std::string& source_name, const std::string& split);

}  // namespace rung
