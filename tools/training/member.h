// Trains one network on the training split, and validates it after each epoch. A model consists of
// one such member, or of an ensemble of them.
#pragma once

#include "tools/inference/input_binder.h"
#include "tools/pretrained/pretrained.h"
#include "tools/training/trainer.h"

namespace rung {

// The state that all members of a run share.
struct TrainingContext {
    const ResolvedConfig& config;
    const Model& model;  // a single member, without weights
    const std::optional<PretrainedWeights>& pretrained;
    Backend& backend;
    const InputBinder& input_binder;
    const ExecutionContext& execution;
    TrainingCallback& callback;
    Checkpointer& checkpointer;
};

struct MemberResult {
    std::vector<EpochRecord> history;
    Index selected_epoch = 0;  // 0 until an epoch is selected
    StateDict weights;         // of selected_epoch
    Tensor head_parameters;    // of `weights` on the validation split, f64 [rows, parameters]
    std::vector<std::int32_t> labels;  // of the validation split
};

// The state of a member between two steps.
struct MemberState {
    MemberResult result;
    Index step_count = 0;
    double loss_sum = 0, seconds = 0;  // of the epoch in progress
    Index averaged_step_count = 0;     // the number of snapshots in the SWA mean
    StateDict variables;  // weights, SWA means, batch-norm statistics and optimizer moments
};

// `index` determines the member's seed.
MemberResult train_member(const TrainingContext& context, const Dataset& dataset, Index index);

}  // namespace rung
