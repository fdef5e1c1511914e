// Stochastic weight averaging (Izmailov et al., 2018): the mean of the weights over the final steps
// lies closer to the center of a flat minimum than the last iterate. No step has run with the
// averaged weights, so their batch-norm statistics are recomputed.
#pragma once

#include "engine/nn/running_mean.h"
#include "tools/training/training_step.h"

namespace rung {

bool is_norm_statistic(const std::string& parameter_name);

class SwaAverager {
public:
    // Averages over the final `step_fraction` of the run's steps.
    SwaAverager(Parameters& parameters, double step_fraction, Index epochs, Index steps_per_epoch);

    // Call it after each step. `step` is the zero-based index in the whole run.
    void update_average(Index step);

    // Null before the first averaged step.
    const RunningMean* get_running_mean() const { return mean_ ? &*mean_ : nullptr; }
    // Allocates a mean of `count` snapshots. The caller then writes its values.
    void restore_count(Index count);

    // Replaces the weights by their mean, and recomputes the statistics on `sampler`'s batches.
    void apply_averaged_weights(TrainingStep& step, const BatchSampler& sampler,
                                const std::function<void()>& on_batch_end);

private:
    Parameters& parameters_;
    Index last_step_, window_, stride_;
    std::optional<RunningMean> mean_;
};

}  // namespace rung
