// The learning rate as a function of the step and of the validation scores.
#pragma once

#include <limits>
#include <utility>
#include <vector>

namespace rung {

enum class LrPolicy {
    constant,
    cosine,      // cosine annealing to zero, from the end of the warmup
    milestones,  // multiplies by `factor` at each epoch in `milestones`
    plateau,     // multiplies by `factor` after more than `patience` epochs without improvement
};

struct LrSchedulerOptions {
    LrPolicy policy = LrPolicy::cosine;
    double learning_rate = 1e-3;
    double epochs = 1;
    double warmup_epochs = 0;  // linear, from zero
    std::vector<double> milestones;
    double factor = 0.1;
    int patience = 10;
};

class LrScheduler {
public:
    explicit LrScheduler(LrSchedulerOptions options) : options_(std::move(options)) {}

    // step_count is the number of completed steps.
    double get_learning_rate(long step_count, long steps_per_epoch) const;
    // Call it after each epoch with a validation score, where lower is better.
    void record_score(double score);

private:
    LrSchedulerOptions options_;
    double best_score_ = std::numeric_limits<double>::infinity();
    int bad_epoch_count_ = 0;
    double plateau_factor_ = 1;
};

}  // namespace rung
