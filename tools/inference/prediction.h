// Derives the reported result of one input from its class probabilities.
#pragma once

#include <expected>

#include "tools/inference/model_file.h"

namespace rung {

// Why a case needs manual review. `out_of_distribution` has priority, since it voids the coverage.
enum class ReferralReason : std::uint8_t { none, wide_interval, out_of_distribution };

// Returns the static text for the "refer" column, which is empty for `none`.
const char* to_string(ReferralReason reason);

struct Prediction {
    std::int32_t grade = 0;
    double expected_class = 0;
    ClassInterval interval;
    std::int32_t decision = 0;  // minimizes the expected cost; `grade` if the model has no costs
    ReferralReason referral_reason = ReferralReason::none;
};

using PredictionResult = std::expected<Prediction, Diagnostic>;

// Does not allocate.
Prediction make_prediction(const Model& model, Probabilities p, float ood_score);

// Returns a warning if the conformal calibration set is too small for the coverage, otherwise "".
std::string format_coverage_warning(const Model& model);

}  // namespace rung
