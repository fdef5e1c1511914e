// Referral metrics, for a model's predictions or for a predictions file.
#pragma once

#include "models/metrics/metrics.h"
#include "tools/inference/prediction.h"

namespace rung {

// The inverse of to_string(ReferralReason).
inline std::optional<ReferralReason> parse_referral_reason(std::string_view name) {
    using enum ReferralReason;
    for (const ReferralReason reason : {none, wide_interval, out_of_distribution}) {
        if (name == to_string(reason)) return reason;
    }
    return std::nullopt;
}

inline void add_referral_metrics(std::span<const ReferralReason> reasons,
                                 LabeledPredictions& predictions) {
    std::vector<double> is_referred, is_ood;
    for (const ReferralReason reason : reasons) {
        is_referred.push_back(reason != ReferralReason::none ? 1 : 0);
        is_ood.push_back(reason == ReferralReason::out_of_distribution ? 1 : 0);
    }
    predictions.extra_columns.emplace_back("referred", std::move(is_referred));
    predictions.extra_columns.emplace_back("unfamiliar", std::move(is_ood));
}

}  // namespace rung
