// Split-conformal prediction (Vovk, Gammerman and Shafer, 2005) with intervals of adjacent classes.
//
// An interval expands from the predicted grade, by the more probable adjacent class at each step,
// and the score of a class is the mass accumulated before it is added. Given the label scores of n
// rows used for nothing else, the score of an exchangeable new row has a uniform rank among all
// n + 1. It is therefore at most the ceil((n + 1) coverage)-th smallest with probability at least
// `coverage`. This holds for any probabilities; better ones only narrow the intervals.
#pragma once

#include "models/metrics/decoding.h"

namespace rung {

// Greater than every score.
constexpr float accept_all_threshold = 2;

struct ConformalPredictor {
    double coverage = 0.9;
    // Whether the coverage is class-conditional instead of marginal.
    bool per_class = false;
    // The conformal calibration set, stored so that `coverage` can change without retraining.
    std::vector<float> scores;
    std::vector<std::int32_t> labels;
    // The maximum score at which each class is in the interval. Empty accepts all classes.
    std::vector<float> thresholds;
};

float compute_conformal_score(Probabilities p, std::int32_t grade, std::int32_t label);

// Computes predictor.thresholds from the other fields.
void fit_thresholds(ConformalPredictor& predictor, Index classes);

// With fewer rows than this, the threshold is accept_all_threshold.
Index get_min_conformal_rows(double coverage);

// The smallest interval that contains `grade` and every class whose score is within its threshold.
ClassInterval compute_conformal_interval(Probabilities p, std::int32_t grade,
                                         std::span<const float> thresholds);

}  // namespace rung
