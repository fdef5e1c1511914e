#include "engine/nn/lr_scheduler.h"

#include <algorithm>
#include <cmath>

namespace rung {

double LrScheduler::get_learning_rate(long step_count, long steps_per_epoch) const {
    const double epoch = static_cast<double>(step_count) / steps_per_epoch;
    double factor = plateau_factor_;
    if (epoch < options_.warmup_epochs) {
        factor *= std::min(1.0, (step_count + 1) / (options_.warmup_epochs * steps_per_epoch));
    } else if (options_.policy == LrPolicy::cosine) {
        const double length = options_.epochs - options_.warmup_epochs;
        factor *= (1 + std::cos(M_PI * (epoch - options_.warmup_epochs) / length)) / 2;
    }
    if (options_.policy == LrPolicy::milestones) {
        for (const double milestone : options_.milestones) {
            if (epoch >= milestone) factor *= options_.factor;
        }
    }
    return options_.learning_rate * factor;
}

void LrScheduler::record_score(double score) {
    if (options_.policy != LrPolicy::plateau) return;
    if (score < best_score_) {
        best_score_ = score;
        bad_epoch_count_ = 0;
    } else if (++bad_epoch_count_ > options_.patience) {
        plateau_factor_ *= options_.factor;
        bad_epoch_count_ = 0;
    }
}

}  // namespace rung
