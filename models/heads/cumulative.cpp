// One score f and K - 1 increasing thresholds: P(y <= j) = F(alpha_j - f). With the logistic F this
// is the proportional odds model of McCullagh (1980), equation 1 of Shaham et al. Bins of unequal
// width can give a multimodal distribution.
//
// The parameters are f, followed by the thresholds.
#include "models/heads/head.h"

namespace rung {
namespace {

// Keeps the probability of a class without training samples above 0.
constexpr double min_gap = 1e-6;

// The initial thresholds span most of the logistic density, for any class count.
double get_initial_threshold_spacing(Index classes) { return 8 / static_cast<double>(classes); }

Value make_parameter_vector(const Layers& layers, const std::string& name, Index count) {
    return cast(layers.get_parameter(name, {count}, Initializer::make_constant(0)), DType::f64);
}

Value append_thresholds(Value f, Value alpha) {
    return concatenate({f, broadcast_to(alpha, {f.get_shape()[0], alpha.get_element_count()})});
}

// The thresholds are cumulative sums of positive gaps. They are centered, since f has a bias.
Value predict_score(Value features, const Layers& layers, const HeadSetting& setting) {
    const Index threshold_count = setting.classes - 1;
    const Value gaps = get_initial_threshold_spacing(setting.classes) *
                       exp(make_parameter_vector(layers, "log_gaps", threshold_count));
    const Value alpha = cumsum(gaps + min_gap);
    return append_thresholds(linear_f64(layers, "f", features, 1), alpha - mean_all(alpha));
}

// For F(z) = 1 - exp(-e^z), the mass is exp(-e^a) (1 - exp(-e^t)), where e^t = e^b - e^a.
Value compute_gumbel_log_mass(Value a, Value b) {
    // Above `high`, exp(-e^z) underflows to 0; below `low`, 1 - exp(-e^z) equals e^z in f64.
    constexpr double high = 20;
    constexpr double low = -40;
    const Value t = b + log_one_minus_exp(a - b);
    return log_one_minus_exp(-exp(clamp(t, low, high))) - relu(low - t) -
           exp(minimum(a, high)) * (1 + relu(a - high));
}

// The K + 1 bin edges. The outer two are offset by tail_margin, which approximates infinity.
Value compute_bin_edges(Value parameters) {
    constexpr double tail_margin = 40;
    const Value z = drop_first(parameters) - column(parameters, 0);
    const Value last = column(z, z.get_shape()[-1] - 1);
    return concatenate({minimum(column(z, 0), 0) - tail_margin, z, maximum(last, 0) + tail_margin});
}

Value compute_logit_log_probabilities(Value parameters, const HeadSetting& /*setting*/) {
    const Value z = compute_bin_edges(parameters);
    return compute_logistic_log_mass(drop_last(z), drop_first(z));
}

Value compute_link_log_probabilities(Value parameters, const HeadSetting& setting) {
    const std::string& link = setting.config.get_string("link");
    if (link == "logit") return compute_logit_log_probabilities(parameters, setting);
    const Value z = compute_bin_edges(parameters);
    return link == "probit" ? log_normal_mass(drop_last(z), drop_first(z))
                            : compute_gumbel_log_mass(drop_last(z), drop_first(z));
}

// Shifts the score, and only rescales the gaps, so that the thresholds stay ordered.
Value adjust_thresholds(Value parameters, const Adjustment& adjustment) {
    const Value f = adjustment.slope * column(parameters, 0) + column(adjustment.shift, 0);
    const Value alpha = drop_first(parameters);
    const Value gaps = alpha - drop_last(pad(alpha, 1, 0));
    return concatenate({f, cumsum(gaps * exp(drop_first(adjustment.shift)))}) / adjustment.spread;
}

// A differentiable stable sort: the rank of an element is the count of elements ordered before it.
Value sort_vector(Value row) {
    const Index count = row.get_element_count();
    const Value j = make_class_indices(row.graph(), count);
    const Value elements = reshape(row, {count, 1});
    const Value precedes_if_tied = greater(reshape(j, {count, 1}), j);
    const Value rank =
        sum(maximum(greater(elements, row), precedes_if_tied * (1 - greater(row, elements))));
    return sum(elements * greater(0.5, abs(rank - j)), 0);
}

// Cao, Mirjalili and Raschka (2020): P(y > k) = sigmoid(f + b_k), with free biases b_k = -alpha_k.
// They are ordered at the optimum of the binary loss; sorting orders them at every step.
Value predict_coral(Value features, const Layers& layers, const HeadSetting& setting) {
    const Index threshold_count = setting.classes - 1;
    const Value k = make_class_indices(features.graph(), threshold_count);
    const Value start = get_initial_threshold_spacing(setting.classes) * (k - mean_all(k));
    const Value alpha =
        sort_vector(start - make_parameter_vector(layers, "biases", threshold_count)) + min_gap * k;
    return append_thresholds(linear_f64(layers, "f", features, 1, /*bias=*/false), alpha);
}

Value get_binary_logits(Value parameters) { return column(parameters, 0) - drop_first(parameters); }

}  // namespace

Head make_cumulative_head() {
    const OptionSchema link{.name = "link",
                            .default_value = "logit",
                            .help = "the inverse of F",
                            .allowed_strings = {"logit", "probit", "cloglog"}};
    return {.info = {"cumulative", "one score against ordered thresholds", {link}},
            .parameters = predict_score,
            .log_probabilities = compute_link_log_probabilities,
            .calibrated = adjust_thresholds};
}

Head make_coral_head() {
    return {.info = {"coral", "one score, and a bias for each binary event y > k"},
            .parameters = predict_coral,
            .log_probabilities = compute_logit_log_probabilities,
            .calibrated = adjust_thresholds,
            .get_binary_logits = get_binary_logits};
}

}  // namespace rung
