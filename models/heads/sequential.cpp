// Sequential models, where v_k = P(y = k | y >= k) is the probability of stopping at class k:
//
//     p_k = v_k prod_(j < k) (1 - v_j),    with v = 1 for the last class.
//
// Stick breaking (Khan, Mohamed, Marlin and Murphy, 2012) predicts the logits of v_k, and CORN
// (Shi, Cao and Raschka, 2023) those of 1 - v_k.
#include "models/heads/head.h"

namespace rung {
namespace {

Value predict_logits(Value features, const Layers& layers, const HeadSetting& setting) {
    return linear_f64(layers, "logits", features, setting.classes - 1);
}

Value compute_stick_breaking_log_probabilities(Value stop_logits, const HeadSetting& /*setting*/) {
    const Value log_reached = pad(cumsum(log_sigmoid(-stop_logits)), 1, 0);
    return log_reached + pad(log_sigmoid(stop_logits), 0, 1);
}

Value compute_corn_log_probabilities(Value continue_logits, const HeadSetting& setting) {
    return compute_stick_breaking_log_probabilities(-continue_logits, setting);
}

}  // namespace

Head make_stick_breaking_head() {
    return {.info = {"stick_breaking", "a logit for each event y = k, conditioned on y >= k"},
            .parameters = predict_logits,
            .log_probabilities = compute_stick_breaking_log_probabilities,
            .calibrated = adjust_logits};
}

Head make_corn_head() {
    return {.info = {"corn", "a logit for each event y > k, conditioned on y >= k"},
            .parameters = predict_logits,
            .log_probabilities = compute_corn_log_probabilities,
            .calibrated = adjust_logits,
            .get_binary_logits = [](Value continue_logits) { return continue_logits; },
            .is_conditional = true};
}

}  // namespace rung
