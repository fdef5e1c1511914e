// Shaham, Zaidman and Svirsky (2021), section 4.2. The network predicts the location mu and scale
// sigma of a symmetric density. [-1, 1] is divided into K equal bins, and the probability of a
// class is the normalized mass of its bin. Such bin masses are unimodal (lemma 4.1).
#include "models/heads/head.h"

namespace rung {
namespace {

// The paper omits these two link functions; they follow the authors' code.
Value predict_mu_and_sigma(Value features, const Layers& layers, const HeadSetting& /*setting*/) {
    const Value mu = tanh(linear_f64(layers, "mu", features, 1));
    const Value sigma =
        1 / clamp(softplus(linear_f64(layers, "precision", features, 1)), 1e-2, 1e2);
    return concatenate({mu, sigma});
}

// Equations 5 and 6, in log space: a difference of two CDFs would round far bins to zero.
template <Value (*log_mass)(Value, Value)>
Value compute_bin_log_probabilities(Value parameters, const HeadSetting& setting) {
    const Value mu = column(parameters, 0);
    const Value sigma = column(parameters, 1);
    const Value z = (linspace(parameters.graph(), -1, 1, setting.classes + 1) - mu) / sigma;
    return log_softmax(log_mass(drop_last(z), drop_first(z)));
}

Value compute_normal_log_mass(Value a, Value b) { return log_normal_mass(a, b); }

// atan(b) - atan(a) as one angle. The factor 1 / pi drops out in equation 6.
Value compute_cauchy_log_mass(Value a, Value b) { return log(atan2(b - a, 1 + a * b)); }

}  // namespace

Head make_normal_head() {
    return {.info = {"normal", "a normal distribution in equal bins"},
            .parameters = predict_mu_and_sigma,
            .log_probabilities = compute_bin_log_probabilities<compute_normal_log_mass>,
            .always_unimodal = true};
}

Head make_logistic_head() {
    return {.info = {"logistic", "a logistic distribution in equal bins; heavier tails"},
            .parameters = predict_mu_and_sigma,
            .log_probabilities = compute_bin_log_probabilities<compute_logistic_log_mass>,
            .always_unimodal = true};
}

Head make_cauchy_head() {
    return {.info = {"cauchy", "a Cauchy distribution in equal bins; the heaviest tails"},
            .parameters = predict_mu_and_sigma,
            .log_probabilities = compute_bin_log_probabilities<compute_cauchy_log_mass>,
            .always_unimodal = true};
}

}  // namespace rung
