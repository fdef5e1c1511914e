// Chapter 6: which sigma minimizes each loss, for identical inputs with labels distributed as q?
//
// The mean transport loss is sum_i p_i c_i, where c_i is the mean distance from class i to the
// labels. It is linear in p, so its minimizer puts all mass on the median, and its gradient
// vanishes as sigma shrinks. The mean cross-entropy -sum_i q_i log p_i is a proper scoring rule:
// its minimizer is p = q. The default loss is therefore transport + 0.1 cross-entropy.
#include <ranges>

#include "examples/tutorial/chapter.h"
#include "models/uncertainty/calibration.h"

namespace {

using namespace rung;

constexpr Index classes = 8;
constexpr double mu = 0.125, true_sigma = 0.3;

Value build_log_probabilities(Graph& graph, double sigma) {
    const Value parameters = graph.constant(Tensor::of<double>({1, 2}, {mu, sigma}));
    return ConfiguredHead({"normal"}, classes).compute_log_probabilities(parameters);
}

Vector compute_distribution(double sigma) {
    return compute_probabilities(ConfiguredHead({"normal"}, classes).head, mu, sigma, classes);
}

// Both losses, averaged over labels distributed with true_sigma.
Vector compute_mean_losses(double sigma) {
    Graph graph;
    const Value i = make_class_indices(graph, classes), y = reshape(i, {classes, 1});
    const Value frequency = reshape(exp(build_log_probabilities(graph, true_sigma)), {classes, 1});
    const Value log_p = build_log_probabilities(graph, sigma);
    const Value transport = sum(exp(log_p) * abs(i - y));
    const Value cross_entropy = -reshape(log_p, {classes, 1});
    return evaluate_value(sum(frequency * concatenate({transport, cross_entropy}), /*axis=*/0));
}

double find_best_sigma(const std::vector<Point>& curve) {
    return std::ranges::min_element(curve, {}, &Point::y)->x;
}

// Calibrates a model that predicts (mu, sigma) for 1000 such samples. Calibration rescales sigma by
// maximum likelihood, which preserves the mode and unimodality. A real run fits it on validation
// rows, since accuracy on training rows is optimistic.
Vector compute_calibrated_probabilities(double sigma) {
    std::vector<std::int32_t> labels;
    for (const auto [label, q] : std::views::enumerate(compute_distribution(true_sigma)))
        labels.insert(labels.end(), std::lround(1000 * q), static_cast<std::int32_t>(label));
    const Tensor parameters(DType::f64, {std::ssize(labels), 2});
    for (Index row = 0; row < std::ssize(labels); ++row)
        parameters.slice_rows(row, 1).copy_from(Tensor::of<double>({1, 2}, {mu, sigma}));
    const Architecture architecture{.head = {"normal"}, .classes = classes};
    const Calibration fitted =
        fit_calibration(architecture, parameters, labels, /*rebalanced=*/false);
    const Tensor p = compute_class_probabilities(architecture, fitted, parameters.slice_rows(0, 1));
    return {p.values<float>().begin(), p.values<float>().end()};
}

}  // namespace

int main(int argc, char** argv) {
    Chapter chapter(argc, argv);
    std::vector<Point> transport, cross_entropy;
    for (int step = 2; step <= 40; ++step) {
        const double sigma = step * 0.02;
        const Vector losses = compute_mean_losses(sigma);
        transport.push_back({sigma, losses[0]});
        if (losses[1] < 4) cross_entropy.push_back({sigma, losses[1]});
    }
    print_text("the true sigma is {}; cross-entropy selects {:.2f}, and transport {:.2f}\n",
               true_sigma, find_best_sigma(cross_entropy), find_best_sigma(transport));
    chapter.check_claim(std::abs(find_best_sigma(cross_entropy) - true_sigma) < 0.01,
                        "cross-entropy recovers the true sigma");
    chapter.check_claim(find_best_sigma(transport) == transport[0].x,
                        "transport selects the minimum sigma");

    const Vector q = compute_distribution(true_sigma), trained = compute_distribution(0.04);
    const Vector calibrated = compute_calibrated_probabilities(0.04);
    print_row("the labels", q);
    print_row("trained by transport", trained);
    print_row("calibrated", calibrated);
    chapter.check_claim(compute_max_difference(calibrated, q) < 0.01, "calibration recovers q");

    chapter.write_figure("two_losses", {"Mean loss, when the true sigma is 0.3",
                                        {"sigma"},
                                        {.title = "loss", .low = 0},
                                        {{"transport", Mark::line, transport},
                                         {"cross-entropy", Mark::line, cross_entropy, 1}}});
    chapter.write_figure(
        "calibration",
        make_class_chart("Before and after calibration",
                         {{"the labels", q}, {"transport", trained}, {"calibrated", calibrated}}));
    return chapter.get_exit_status();
}
