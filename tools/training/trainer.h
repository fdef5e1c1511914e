// Trains one model: its members on the training split; epoch selection, calibration and conformal
// intervals on the validation split; and finally one pass over the test split. There is no global
// state, so runs may execute concurrently. The only file written is the checkpoint.
#pragma once

#include <array>

#include "models/metrics/metrics.h"
#include "tools/config/resolved_config.h"
#include "tools/inference/prediction.h"

namespace rung {

class Checkpointer;

// The per-epoch metrics stored in history.csv and in checkpoints, in column order.
inline constexpr const char* history_metric_names[] = {"mae", "accuracy", "qwk"};

struct EpochRecord {
    Index member_index = 0;
    Index epoch = 0;  // from 1
    double learning_rate = 0;
    double loss = 0;
    // On the model-selection set, decoded by the model's rule, by the mode and by the expectation.
    Metrics validation, mode_metrics, expectation_metrics;
    double seconds = 0;

    auto get_metric_sets(this auto& self) {
        return std::array{&self.validation, &self.mode_metrics, &self.expectation_metrics};
    }
};

// Receives progress on the thread that called `run_training`. The defaults do nothing.
class TrainingCallback {
public:
    virtual ~TrainingCallback() = default;
    virtual void on_message(const std::string& /*message*/) {}
    virtual void on_member_begin(const ResolvedConfig& /*config*/, Index /*sample_count*/) {}
    // Follows `on_member_begin` if the member resumes from a checkpoint.
    virtual void on_resume(Index /*processed_sample_count*/) {}
    virtual void on_step_end(Index /*batch_size*/, double /*loss*/) {}
    virtual void on_epoch_end(const EpochRecord& /*record*/) {}
};

// The final model's outputs and metrics on one split.
struct SplitResult {
    std::vector<std::int32_t> rows;  // indices into the dataset
    std::vector<std::int32_t> labels;
    Tensor head_parameters;  // f64 [rows, parameters], before calibration
    Tensor probabilities;    // f32 [rows, classes]
    Tensor ood_scores;       // f32 [rows]
    std::vector<Prediction> predictions;
    Metrics metrics;
};

struct TrainingResult {
    ResolvedConfig config;
    Model model;
    std::vector<EpochRecord> history;    // ordered by member, then by epoch
    std::vector<Index> selected_epochs;  // one per member
    // Only rank 0 has these, and the model's conformal predictor and OOD detector.
    SplitResult validation, test;
};

// Throws on each rank whose config, data or pretrained weights differ from rank 0's, since such
// ranks would deadlock or silently mix two runs. `process_group` may be null.
void check_same_run_on_all_ranks(const ResolvedConfig& config, const Dataset& dataset,
                                 ProcessGroup* process_group, TrainingCallback& callback);

// With `execution.process_group`, every rank must call it with the same config and dataset.
TrainingResult run_training(const ResolvedConfig& config, const Dataset& dataset,
                            const ExecutionContext& execution, TrainingCallback& callback);
// Also resumes from the checkpoint, if there is one, and writes checkpoints.
TrainingResult run_training(const ResolvedConfig& config, const Dataset& dataset,
                            const ExecutionContext& execution, TrainingCallback& callback,
                            Checkpointer& checkpointer);

}  // namespace rung
