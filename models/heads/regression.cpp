// A scalar output, trained by squared error and rounded to a grade. The probabilities are the
// masses of a normal distribution centered on it, in bins [k - 1/2, k + 1/2], so the mode is the
// rounded output. Sigma is 1 until calibration fits it.
#include "models/heads/head.h"

namespace rung {
namespace {

Value predict_point(Value features, const Layers& layers, const HeadSetting& setting) {
    const auto max_class = static_cast<double>(setting.classes - 1);
    const std::string& output = setting.config.get_string("output");
    // The parameter count that Beckham and Pal report for their baseline implies a K-unit layer.
    if (output == "beckham") features = layers.linear("units", features, setting.classes);
    const Value f = linear_f64(layers, "f", features, 1);
    const Value point = output == "linear" ? max_class / 2 + f : max_class * sigmoid(f);
    return concatenate({point, f.graph().add_filled_constant(DType::f64, f.get_shape(), 1)});
}

Value get_point_estimate(Value parameters) { return column(parameters, 0); }

Value compute_log_probabilities(Value parameters, const HeadSetting& setting) {
    const Value edges = make_class_indices(parameters.graph(), setting.classes + 1) - 0.5;
    const Value z = (edges - get_point_estimate(parameters)) / column(parameters, 1);
    return log_softmax(log_normal_mass(drop_last(z), drop_first(z)));
}

}  // namespace

Head make_regression_head() {
    const OptionSchema output{
        .name = "output",
        .default_value = "linear",
        .help = "f itself, (K - 1) sigmoid(f), or the same after a layer of K units",
        .allowed_strings = {"linear", "sigmoid", "beckham"}};
    return {.info = {"regression", "a scalar output, rounded to a grade", {output}},
            .parameters = predict_point,
            .log_probabilities = compute_log_probabilities,
            .always_unimodal = true,
            .get_point_estimate = get_point_estimate};
}

}  // namespace rung
