// The registry of heads, and the expressions that several heads share.
#include "models/heads/head.h"

#include <ranges>

namespace rung {

// Declares and calls the factory, so that registering a head takes one line.
#define RUNG_ADD_HEAD(factory) \
    extern Head factory();     \
    heads.push_back(factory())

std::vector<Head> all_heads() {
    std::vector<Head> heads;
    RUNG_ADD_HEAD(make_normal_head);
    RUNG_ADD_HEAD(make_logistic_head);
    RUNG_ADD_HEAD(make_cauchy_head);
    RUNG_ADD_HEAD(make_binomial_head);
    RUNG_ADD_HEAD(make_poisson_head);
    RUNG_ADD_HEAD(make_copoc_head);
    RUNG_ADD_HEAD(make_unimodal_net_head);
    RUNG_ADD_HEAD(make_softmax_head);
    RUNG_ADD_HEAD(make_cumulative_head);
    RUNG_ADD_HEAD(make_coral_head);
    RUNG_ADD_HEAD(make_corn_head);
    RUNG_ADD_HEAD(make_stick_breaking_head);
    RUNG_ADD_HEAD(make_regression_head);
    return heads;
}

std::vector<ComponentSchema> get_head_schemas() {
    return {std::from_range, std::views::transform(all_heads(), &Head::info)};
}

ConfiguredHead::ConfiguredHead(const ComponentConfig& config, Index classes)
    : setting{apply_defaults(config, get_head_schemas()), classes} {
    for (const Head& candidate : all_heads()) {
        if (candidate.info.name == config.name) head = candidate;
    }
}

// A change of class frequencies multiplies the density by about e^(cz), which shifts the location
// by c times the variance.
Value adjust_location_and_scale(Value parameters, const Adjustment& adjustment) {
    // A larger scale would shift the location so far that the bin masses lose all precision.
    constexpr double max_scale = 100;
    const Value scale = adjustment.spread * exp(adjustment.power * log(column(parameters, 1)));
    const Value shift = column(adjustment.shift, 0) +
                        column(adjustment.shift, 1) * square(minimum(scale, max_scale));
    return concatenate({adjustment.slope * column(parameters, 0) + shift, scale});
}

Value adjust_logits(Value logits, const Adjustment& adjustment) {
    return logits / adjustment.spread + adjustment.shift;
}

Value linear_f64(const Layers& layers, const std::string& name, Value features, Index outputs,
                 bool bias) {
    return cast(layers.linear(name, features, outputs, bias), DType::f64);
}

Value make_class_indices(Graph& graph, Index count) {
    const std::vector<double> indices(std::from_range, std::views::iota(Index{0}, count));
    return graph.constant(Tensor::of({count}, indices));
}

// sigmoid(b) - sigmoid(a) = sigmoid(b) sigmoid(-a) (1 - e^(a - b)), which has no cancellation.
Value compute_logistic_log_mass(Value a, Value b) {
    return log_sigmoid(b) + log_sigmoid(-a) + log_one_minus_exp(a - b);
}

}  // namespace rung
