// A sharp peak with exponential sides. With c_i the centre of bin i of [-1, 1],
//
//     p_i = softmax(-|c_i - mu| / scale),
//
// which falls with the distance from mu, and so has one peak.
#include "models/heads/head.h"

namespace rung {
namespace {

Value predict_peak(Value features, const Layers& layers, const HeadSetting& /*setting*/) {
    const Value mu = tanh(linear_f64(layers, "mu", features, 1));
    const Value scale = 0.01 + softplus(linear_f64(layers, "scale", features, 1));
    return concatenate({mu, scale});
}

Value log_probabilities(Value peak, const HeadSetting& setting) {
    const Value edges = linspace(peak.graph(), -1, 1, setting.classes + 1);
    const Value centres = (drop_last(edges) + drop_first(edges)) / 2;
    return log_softmax(-abs(centres - column(peak, 0)) / column(peak, 1));
}

}  // namespace

Head laplace_head() {
    return {.info = {"laplace", "a sharp peak with exponential sides"},
            .parameters = predict_peak,
            .log_probabilities = log_probabilities,
            .always_unimodal = true};
}

}  // namespace rung
