// Heads that can represent any unimodal distribution, built from cumulative sums of steps.
#include "models/heads/head.h"

namespace rung {
namespace {

// While all of r has one sign, the softmax is invariant to the initial value, whose gradient is
// then 0. The offsets initialize r to unit steps that cross zero at the middle class.
Value predict_copoc_steps(Value features, const Layers& layers, const HeadSetting& setting) {
    const Value eta = linear_f64(layers, "eta", features, setting.classes);
    const double middle = static_cast<double>(setting.classes - 1) / 2;
    return concatenate({column(eta, 0) - middle, abs(drop_first(eta) + 1)});
}

// Shifts the initial value, and only rescales the steps, so that they stay non-negative.
Value adjust_copoc_steps(Value steps, const Adjustment& adjustment) {
    const Value start = adjustment.slope * column(steps, 0) + column(adjustment.shift, 0);
    return concatenate({start, drop_first(steps) * exp(drop_first(adjustment.shift))}) /
           adjustment.spread;
}

Value compute_copoc_log_probabilities(Value steps, const HeadSetting& /*setting*/) {
    return log_softmax(-abs(cumsum(steps)));
}

Value predict_positive_steps(Value features, const Layers& layers, const HeadSetting& setting) {
    return softplus(linear_f64(layers, "steps", features, setting.classes));
}

// Only rescales the steps, so that they stay positive.
Value adjust_positive_steps(Value steps, const Adjustment& adjustment) {
    return steps * exp(adjustment.shift) / adjustment.spread;
}

Value compute_unimodal_net_log_probabilities(Value steps, const HeadSetting& /*setting*/) {
    return log_softmax(minimum(cumsum(steps), cumsum(steps, -1, /*reverse=*/true)));
}

}  // namespace

// Dey, Merugu and Kaveri (2023). An initial value and K - 1 non-negative steps define a
// non-decreasing sequence r. The logits -|r| increase until r crosses zero, and then decrease.
Head make_copoc_head() {
    return {.info = {"copoc", "any unimodal shape, as the magnitude of an increasing sequence"},
            .parameters = predict_copoc_steps,
            .log_probabilities = compute_copoc_log_probabilities,
            .always_unimodal = true,
            .calibrated = adjust_copoc_steps};
}

// UnimodalNet (Cardoso, Cruz and Albuquerque). The cumulative sum of positive steps increases and
// the reversed cumulative sum decreases, so their elementwise minimum is unimodal.
Head make_unimodal_net_head() {
    return {.info = {"unimodal_net", "any unimodal shape, as the minimum of two cumulative sums"},
            .parameters = predict_positive_steps,
            .log_probabilities = compute_unimodal_net_log_probabilities,
            .always_unimodal = true,
            .calibrated = adjust_positive_steps};
}

}  // namespace rung
