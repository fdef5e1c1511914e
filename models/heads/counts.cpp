// Beckham and Pal (2017). One output f parameterizes a Poisson or a binomial distribution, both of
// which are unimodal, and p = softmax(h / tau), where h is its log PMF. Equation 5 of the paper
// prints -h, which would turn the mode into a minimum.
//
// The first parameter is stored as a logarithm or a logit, so that it cannot round to 0 or 1.
#include "models/heads/head.h"

namespace rung {
namespace {

constexpr double min_tau = 0.01;

OptionSchema make_tau_option() {
    return {.name = "tau",
            .default_value = "learned",
            .help = "the temperature: fixed, learned as sigmoid(bias), or a function of the input",
            .min_value = min_tau,
            .max_value = 100,
            .allowed_strings = {"learned", "input"}};
}

Value append_tau(Value f, Value features, const Layers& layers, const ComponentConfig& config) {
    if (const auto* fixed = std::get_if<double>(&config.options.at("tau")))
        return concatenate({f, f.graph().add_filled_constant(DType::f64, f.get_shape(), *fixed)});
    const Value logit =
        config.get_string("tau") == "input"
            ? linear_f64(layers, "tau", features, 1)
            : cast(layers.get_parameter("tau", {1}, Initializer::make_constant(0)), DType::f64);
    return concatenate({f, broadcast_to(maximum(sigmoid(logit), min_tau), f.get_shape())});
}

Value predict_log_rate(Value features, const Layers& layers, const HeadSetting& setting) {
    const Value log_rate = log_softplus(linear_f64(layers, "f", features, 1));
    return append_tau(log_rate, features, layers, setting.config);
}

// Equations 4 and 5. The term -lambda is constant over classes, so it cancels in the softmax.
Value compute_poisson_log_probabilities(Value parameters, const HeadSetting& setting) {
    const Value k = make_class_indices(parameters.graph(), setting.classes);
    const Value log_factorial = cumsum(log(maximum(k, 1)));
    const Value h = k * column(parameters, 0) - log_factorial;
    return log_softmax(h / column(parameters, 1));
}

Value predict_logit(Value features, const Layers& layers, const HeadSetting& setting) {
    return append_tau(linear_f64(layers, "f", features, 1), features, layers, setting.config);
}

// Equation 8, with K - 1 trials. The constant term log (K - 1)! cancels in the softmax.
Value compute_binomial_log_probabilities(Value parameters, const HeadSetting& setting) {
    const Value k = make_class_indices(parameters.graph(), setting.classes);
    const Value failures = static_cast<double>(setting.classes - 1) - k;
    const Value log_factorials =
        cumsum(log(maximum(k, 1))) + cumsum(log(maximum(failures, 1)), -1, true);
    const Value f = column(parameters, 0);
    const Value h = k * log_sigmoid(f) + failures * log_sigmoid(-f) - log_factorials;
    return log_softmax(h / column(parameters, 1));
}

Value convert_rate_to_log(Value parameters) {
    return concatenate({log(column(parameters, 0)), column(parameters, 1)});
}

Value convert_probability_to_logit(Value parameters) {
    const Value p = column(parameters, 0);
    return concatenate({log(p / (1 - p)), column(parameters, 1)});
}

}  // namespace

Head make_poisson_head() {
    return {.info = {"poisson", "a Poisson distribution with a temperature", {make_tau_option()}},
            .parameters = predict_log_rate,
            .log_probabilities = compute_poisson_log_probabilities,
            .always_unimodal = true,
            .from_paper_parameters = convert_rate_to_log};
}

Head make_binomial_head() {
    return {.info = {"binomial", "a binomial distribution with a temperature", {make_tau_option()}},
            .parameters = predict_logit,
            .log_probabilities = compute_binomial_log_probabilities,
            .always_unimodal = true,
            .from_paper_parameters = convert_probability_to_logit};
}

}  // namespace rung
