// Multiclass classification: K logits, without class order.
#include "models/heads/head.h"

namespace rung {
namespace {

Value predict_logits(Value features, const Layers& layers, const HeadSetting& setting) {
    return linear_f64(layers, "logits", features, setting.classes);
}

Value compute_log_probabilities(Value logits, const HeadSetting& /*setting*/) {
    return log_softmax(logits);
}

}  // namespace

Head make_softmax_head() {
    return {.info = {"softmax", "a logit for each class"},
            .parameters = predict_logits,
            .log_probabilities = compute_log_probabilities,
            .calibrated = adjust_logits};
}

}  // namespace rung
