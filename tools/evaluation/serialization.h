// Serializes metrics as JSON, and predictions as CSV or JSON.
#pragma once

#include "data/dataset/input_reader.h"
#include "models/metrics/metrics.h"
#include "tools/inference/component_json.h"
#include "tools/inference/predictor.h"

namespace rung {

// An undefined metric is null.
Json serialize_metrics(const Metrics& metrics, const LabelEncoder& label_encoder);
// Also includes the target coverage of the model's conformal intervals.
Json serialize_metrics(const Metrics& metrics, const Model& model);

class PredictionTable {
public:
    // `has_at_least` adds a column with P(grade >= class) for each class but the first.
    PredictionTable(const Model& model, bool has_labels, bool has_at_least = false);

    std::string format_header() const;
    // `results` and `probabilities` have a row for each of `inputs`.
    std::string format_rows(std::span<const InputRow> inputs,
                            std::span<const PredictionResult> results, const Tensor& probabilities,
                            int thread_count) const;

    // One row as an object keyed by column name. Empty cells are null.
    Json serialize_row(const InputRow& input, const PredictionResult& result,
                       const Tensor& probabilities, Index row) const;

private:
    template <class RowWriter>
    void write_row(const InputRow& input, const PredictionResult& result,
                   const Tensor& probabilities, Index row, RowWriter& writer) const;

    const Model& model_;
    bool has_labels_, has_at_least_;
    std::vector<std::string> columns_;
    std::vector<std::string> escaped_classes_;
};

}  // namespace rung
