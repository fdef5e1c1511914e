#include "tools/inference/prediction.h"

#include <utility>

#include "data/schema/text.h"
#include "engine/core/format.h"

namespace rung {

const char* to_string(ReferralReason reason) {
    return std::array{"", "wide_interval", "unfamiliar"}[std::to_underlying(reason)];
}

Prediction make_prediction(const Model& model, Probabilities p, float ood_score) {
    const auto& [costs, max_width] = model.decisions;
    Prediction result{decode_grade(p, model.decoding_rule), compute_expected_class(p)};
    result.interval = compute_conformal_interval(p, result.grade, model.conformal.thresholds);
    result.decision = costs.empty() ? result.grade : find_min_cost_class(p, costs);
    using enum ReferralReason;
    if (result.interval.get_width() > max_width) result.referral_reason = wide_interval;
    if (!(ood_score <= 1)) result.referral_reason = out_of_distribution;  // includes NaN
    return result;
}

std::string format_coverage_warning(const Model& model) {
    const ConformalPredictor& conformal = model.conformal;
    std::vector<std::string> rare_classes;
    for (std::size_t i = 0; i < conformal.thresholds.size(); ++i) {
        if (conformal.thresholds[i] < accept_all_threshold) continue;
        rare_classes.push_back(model.preprocessing.label_encoder.classes[i]);
    }
    if (rare_classes.empty()) return "";
    const std::string shortfall =
        conformal.per_class
            ? format_text(" per class. Got fewer for {}, which every interval now contains",
                          quote_list(rare_classes))
            : format_text(". Got {}, so every interval contains all classes",
                          conformal.scores.size());
    return format_text(
        "A coverage of {:g}% needs {} for conformal calibration{}. Lower the coverage, or train "
        "with a larger validation split or intervals.set_aside.",
        100 * conformal.coverage,
        format_count(get_min_conformal_rows(conformal.coverage), "validation sample"), shortfall);
}

}  // namespace rung
