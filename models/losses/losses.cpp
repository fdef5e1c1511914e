// K is the class count, y the label, p the probabilities and q the target. A term that depends only
// on y is a constant K x K matrix, indexed by the label of each sample.
#include "models/losses/losses.h"

#include <cmath>
#include <ranges>

namespace rung {
namespace {

// Added to a log probability, it masks that class in a log-sum-exp.
constexpr double mask_value = -1e300;

Index get_class_count(const LossInputs& batch) { return batch.configured_head.setting.classes; }

Value make_label_rows(const LossInputs& batch, const MatrixEntry& entry) {
    return batch.select_label_rows(make_class_matrix(get_class_count(batch), entry));
}

// |i - y|^power, which is 0 at the true class even for a power of 0.
Value compute_distances(const LossInputs& batch, double power) {
    return make_label_rows(
        batch, [&](double y, double i) { return i == y ? 0 : std::pow(std::abs(i - y), power); });
}

Value make_targets(const LossInputs& batch, const ComponentConfig& loss) {
    return batch.select_label_rows(
        make_target_matrix(loss.options.at("target"), get_class_count(batch)));
}

// Column i is the log of the mass on the classes j for which excluded[i][j] is 0.
Value compute_masked_log_mass(const LossInputs& batch, Value excluded) {
    const Shape& shape = batch.log_p.get_shape();
    const Value log_p = reshape(batch.log_p, {shape[0], 1, shape[1]});
    return reshape(log_sum_exp(log_p + mask_value * excluded), shape);
}

// Shaham et al., equation 4: the cost of moving all of p onto the true class.
Value compute_transport_loss(const LossInputs& batch, const ComponentConfig& loss) {
    const auto* matrix = std::get_if<ClassMatrix>(&loss.options.at("costs"));
    const Value cost = matrix ? batch.select_label_rows(*matrix)
                              : compute_distances(batch, loss.get_number("power"));
    return sum(exp(batch.log_p) * cost);
}

// Beckham and Pal, equation 1, without the constant factor; squared as in Hou, Yu and Samaras.
Value compute_emd_loss(const LossInputs& batch, const ComponentConfig& loss) {
    const Value cdf_difference = cumsum(exp(batch.log_p) - make_targets(batch, loss));
    return sum(loss.get_string("distance") == "l1" ? abs(cdf_difference) : square(cdf_difference));
}

Value compute_cross_entropy(const LossInputs& batch, const ComponentConfig& loss) {
    return -sum(make_targets(batch, loss) * batch.log_p);
}

Value compute_squared_error(const LossInputs& batch, const ComponentConfig& /*loss*/) {
    const Value i = make_class_indices(batch.log_p.graph(), get_class_count(batch));
    const auto get_point = batch.configured_head.head.get_point_estimate;
    const Value predicted = get_point ? get_point(batch.parameters) : sum(exp(batch.log_p) * i);
    return square(predicted - reshape(cast(batch.labels, DType::f64), predicted.get_shape()));
}

// Polat et al. (2022): -sum_i |i - y|^alpha log(1 - p_i), where 1 - p_i is the other classes' mass.
Value compute_cdw_loss(const LossInputs& batch, const ComponentConfig& loss) {
    const Value j = make_class_indices(batch.log_p.graph(), get_class_count(batch));
    const Value identity = greater(0.5, abs(reshape(j, {get_class_count(batch), 1}) - j));
    return -sum(compute_distances(batch, loss.get_number("alpha")) *
                compute_masked_log_mass(batch, identity));
}

// Nachmani et al. (2025): -sum_i q_i log(the mass on classes no farther from y than i).
Value compute_slace_loss(const LossInputs& batch, const ComponentConfig& loss) {
    const Value d = compute_distances(batch, 1);
    const Index rows = d.get_shape()[0], classes = get_class_count(batch);
    const Value is_farther =
        greater(reshape(d, {rows, 1, classes}), reshape(d, {rows, classes, 1}));
    return -sum(softmax(-loss.get_number("alpha") * d) *
                compute_masked_log_mass(batch, is_farther));
}

// De la Torre, Puig and Valls (2018): 1 minus the quadratic weighted kappa of the batch.
// expected_cost is the mean squared distance between any sample's prediction and any label.
Value compute_kappa_loss(const LossInputs& batch, const ComponentConfig& /*loss*/) {
    const Value p = exp(batch.log_p);
    const Value cost = compute_distances(batch, 2);
    Value w = batch.weights;
    if (!w) w = p.graph().add_filled_constant(DType::f64, {p.get_shape()[0], 1}, 1);
    const auto sum_batch = [&](Value x) { return all_reduce(sum(x, 0), batch.process_group); };
    const Value expected_cost = sum(sum_batch(w * p) * sum_batch(w * cost)) / square(sum_batch(w));
    // Both costs are 0 for a correctly predicted batch of a single class.
    return sum(p * cost) / (expected_cost + 1e-10);
}

// The binary cross-entropies of the events y > k; for a conditional head, only those with k <= y.
Value compute_binary_loss(const LossInputs& batch, const ComponentConfig& /*loss*/) {
    const Head& head = batch.configured_head.head;
    const Value positive = make_label_rows(batch, [](double y, double k) { return y > k; });
    const Value negative = make_label_rows(
        batch, [&](double y, double k) { return head.is_conditional ? y == k : y <= k; });
    const Value logits = head.get_binary_logits(batch.parameters);
    return -sum(drop_last(positive) * log_sigmoid(logits) +
                drop_last(negative) * log_sigmoid(-logits));
}

struct Loss {
    ComponentSchema schema;
    Value (*compute)(const LossInputs& batch, const ComponentConfig& loss);
};

std::vector<Loss> get_losses() {
    const OptionSchema power{"power", 1.0, "m, in the cost |i - y|^m", 0, 10};
    const OptionSchema costs{.name = "costs",
                             .default_value = "distance",
                             .help = "a matrix whose row y replaces |i - y|^m",
                             .allowed_strings = {"distance"},
                             .accepts_matrix = true};
    const OptionSchema target{.name = "target",
                              .default_value = "one_hot",
                              .help = "the target distribution of each true class",
                              .allowed_strings = get_target_names(),
                              .accepts_matrix = true};
    const OptionSchema distance{.name = "distance",
                                .default_value = "squared_l2",
                                .help = "the distance between the two CDFs",
                                .allowed_strings = {"l1", "squared_l2"}};
    const OptionSchema exponent{"alpha", 2.0, "the power of the distance", 0, 10};
    const OptionSchema decay{"alpha", 1.0, "the decay rate of the weights with distance", 0, 100};
    std::vector<Loss> losses = {
        {{"ot", "optimal transport: the expected misclassification cost", {power, costs}},
         compute_transport_loss},
        {{"emd", "the earth mover's distance to the target", {distance, target}}, compute_emd_loss},
        {{"cross_entropy", "the log loss against the target", {target}}, compute_cross_entropy},
        {{"squared_error", "the squared error of the regression output, or of the expected class"},
         compute_squared_error},
        {{"cdw_ce", "class distance weighted cross-entropy", {exponent}}, compute_cdw_loss},
        {{"slace", "soft labels accumulating cross-entropy", {decay}}, compute_slace_loss},
        {{"kappa", "one minus the batch's quadratic weighted kappa"}, compute_kappa_loss},
        {{"binary", "the sum of binary cross-entropies, for coral and corn"}, compute_binary_loss}};
    for (Loss& loss : losses)
        loss.schema.options.push_back({"weight", 1.0, "the coefficient of the loss", 0, 1e6});
    return losses;
}

}  // namespace

Value LossInputs::select_label_rows(const ClassMatrix& matrix) const {
    const std::vector<double> elements(std::from_range, std::views::join(matrix));
    const Shape shape{std::ssize(matrix), std::ssize(matrix.front())};
    return index_select(labels.graph().constant(Tensor::of(shape, elements)), labels);
}

std::vector<ComponentSchema> get_loss_schemas() {
    return {std::from_range, std::views::transform(get_losses(), &Loss::schema)};
}

Value compute_sample_losses(const ComponentConfig& loss, const LossInputs& batch) {
    const ComponentConfig resolved = apply_defaults(loss, get_loss_schemas());
    Value value;
    for (const Loss& candidate : get_losses())
        if (candidate.schema.name == loss.name) value = candidate.compute(batch, resolved);
    const double weight = resolved.get_number("weight");
    return weight == 1 ? value : weight * value;
}

bool is_loss_compatible(const std::string& loss_name, const Head& head) {
    if (head.get_point_estimate != nullptr) return loss_name == "squared_error";
    return loss_name != "binary" || head.get_binary_logits != nullptr;
}

}  // namespace rung
