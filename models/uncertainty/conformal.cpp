#include "models/uncertainty/conformal.h"

#include <algorithm>
#include <cmath>

namespace rung {
namespace {

// Calls visit(class, score) for each class, in the order in which the interval adds them.
void expand_interval(Probabilities p, std::int32_t grade, const auto& visit) {
    const auto last = static_cast<std::int32_t>(p.size()) - 1;
    visit(grade, 0.0F);
    double cumulative = p[grade];
    for (ClassInterval interval{grade, grade}; interval.low > 0 || interval.high < last;) {
        const bool downward = interval.high == last ||
                              (interval.low > 0 && p[interval.low - 1] >= p[interval.high + 1]);
        const std::int32_t next = downward ? --interval.low : ++interval.high;
        visit(next, static_cast<float>(cumulative));
        cumulative += p[next];
    }
}

// Tolerates representation error: 0.55 is stored slightly too high, yet 100 * 0.55 must give 55.
Index round_up_count(double x) { return static_cast<Index>(std::ceil(x * (1 - 1e-12))); }

float compute_threshold(std::vector<float> scores, double coverage) {
    const Index rank = round_up_count(static_cast<double>(scores.size() + 1) * coverage);
    if (rank > std::ssize(scores)) return accept_all_threshold;
    std::nth_element(scores.begin(), scores.begin() + rank - 1, scores.end());
    return scores[rank - 1];
}

}  // namespace

float compute_conformal_score(Probabilities p, std::int32_t grade, std::int32_t label) {
    float label_score = 0;
    expand_interval(p, grade, [&](std::int32_t added_class, float score) {
        if (added_class == label) label_score = score;
    });
    return label_score;
}

void fit_thresholds(ConformalPredictor& predictor, Index classes) {
    predictor.thresholds.assign(classes, compute_threshold(predictor.scores, predictor.coverage));
    if (!predictor.per_class) return;
    std::vector<std::vector<float>> by_class(classes);
    for (std::size_t row = 0; row < predictor.scores.size(); ++row)
        by_class.at(predictor.labels[row]).push_back(predictor.scores[row]);
    for (Index y = 0; y < classes; ++y)
        predictor.thresholds[y] = compute_threshold(std::move(by_class[y]), predictor.coverage);
}

Index get_min_conformal_rows(double coverage) { return round_up_count(coverage / (1 - coverage)); }

ClassInterval compute_conformal_interval(Probabilities p, std::int32_t grade,
                                         std::span<const float> thresholds) {
    ClassInterval interval{grade, grade};
    expand_interval(p, grade, [&](std::int32_t added_class, float score) {
        if (!thresholds.empty() && score > thresholds[added_class]) return;
        interval = {std::min(interval.low, added_class), std::max(interval.high, added_class)};
    });
    return interval;
}

}  // namespace rung
