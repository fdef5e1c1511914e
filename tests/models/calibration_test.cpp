#include "models/uncertainty/calibration.h"

#include <cmath>

#include "models/metrics/metrics.h"
#include "tests/models/graph_fixture.h"

using namespace rung;
using namespace rung::testing;

namespace {

constexpr Index classes = 6;
const Architecture normal{{}, {"normal"}, classes};

Tensor make_parameters(Index rows, double sigma, double slope = 1, double shift = 0) {
    Random random(1);
    return generate_tensor({rows, 2}, [&](Index i) {
        return i % 2 == 0 ? slope * random.uniform(-1, 1) + shift : sigma;
    });
}

Tensor predict_normal(const Tensor& parameters, const Calibration& calibration = {}) {
    return compute_class_probabilities(normal, calibration, parameters);
}

Labels sample_labels(const Tensor& parameters) {
    const Tensor p = predict_normal(parameters);
    Random random(2);
    Labels labels(p.get_shape()[0]);
    for (Index row = 0; row < std::ssize(labels); ++row) {
        double remaining = random.uniform();
        while (labels[row] < classes - 1 &&
               (remaining -= p.elements()[row * classes + labels[row]]) > 0) {
            ++labels[row];
        }
    }
    return labels;
}

}  // namespace

TEST_CASE("calibration recovers sigma from above and below, and preserves the mode") {
    const Labels labels = sample_labels(make_parameters(2000, 0.3));
    for (const double sigma : {0.01, 0.3, 100.0}) {
        const Tensor parameters = make_parameters(2000, sigma);
        const Calibration fitted = fit_calibration(normal, parameters, labels, false);
        REQUIRE(fitted.size() == 2);
        CHECK(std::abs(fitted[0] * std::pow(sigma, fitted[1]) - 0.3) < 0.02);
        CHECK(decode_modes(predict_normal(parameters, fitted)) ==
              decode_modes(predict_normal(make_parameters(2000, 0.3))));
    }
}

TEST_CASE("label smoothing bounds the confidence when all rows are correct") {
    Labels labels(60);
    for (int row = 0; row < 60; ++row) labels[row] = row % classes;
    const Tensor centers = generate_tensor({60, 2}, [&](Index i) {
        return i % 2 == 0 ? (2.0 * labels[i / 2] + 1) / classes - 1 : 0.01;
    });
    const Tensor p = predict_normal(centers, fit_calibration(normal, centers, labels, false));
    CHECK(std::abs(p.elements()[2 * classes + 2] - 61.0 / 62) < 0.005);
}

TEST_CASE("after rebalancing, the slope and shift restore the class frequencies") {
    const Labels labels = sample_labels(make_parameters(2000, 0.3, 0.5, -0.3));
    const Calibration fitted = fit_calibration(normal, make_parameters(2000, 0.05), labels, true);
    REQUIRE(fitted.size() == 5);
    const double sigma = fitted[0] * std::pow(0.05, fitted[1]);
    CHECK(std::abs(sigma - 0.3) < 0.03);
    CHECK(std::abs(fitted[2] - 0.5) < 0.05);
    CHECK(std::abs(fitted[3] + fitted[4] * sigma * sigma + 0.3) < 0.05);
}

TEST_CASE("the power recovers sigma for both low-sigma and high-sigma rows") {
    const auto make_mixture = [](double low_sigma, double high_sigma) {
        Tensor parameters = make_parameters(2000, low_sigma);
        for (Index row = 0; row < 2000; row += 2)
            parameters.elements().set(2 * row + 1, high_sigma);
        return parameters;
    };
    const Labels labels = sample_labels(make_mixture(0.2, 0.4));
    const Calibration fitted = fit_calibration(normal, make_mixture(0.01, 0.3), labels, false);
    CHECK(std::abs(fitted[0] * std::pow(0.01, fitted[1]) - 0.2) < 0.02);
    CHECK(std::abs(fitted[0] * std::pow(0.3, fitted[1]) - 0.4) < 0.04);
}

TEST_CASE("for every head, calibration starts at the identity and does not increase the NLL") {
    Random random(4);
    const Tensor features =
        generate_tensor({120, 1}, [&](Index) { return 4 * random.next_normal(); });
    const Labels labels = sample_labels(make_parameters(120, 0.3, 0.2, -0.5));
    for (const ComponentConfig& head : list_variants(get_head_schemas())) {
        INFO(format_component(head));
        const Architecture architecture{{"linear"}, head, classes};
        GraphFixture fixture;
        const Tensor parameters = fixture.evaluate_value(
            head_parameters(architecture, fixture.graph.constant(features), fixture.layers));
        const auto get_nll = [&](const Calibration& values) {
            const Tensor p = compute_class_probabilities(architecture, values, parameters);
            return compute_metrics(classes, labels, decode_modes(p), p.values<float>())["nll"]
                .value();
        };
        const double spread_only =
            get_nll(fit_calibration(architecture, parameters, labels, false));
        CHECK(get_nll({1, 1}) == Approx(get_nll({})));
        CHECK(spread_only < get_nll({}) + 0.005);
        CHECK(get_nll(fit_calibration(architecture, parameters, labels, true)) < spread_only);
    }
}

TEST_CASE("probabilities are independent of the thread count") {
    const Tensor parameters = make_parameters(4000, 0.2);
    CHECK(to_doubles(compute_class_probabilities(normal, {2, 1}, parameters, 3)) ==
          to_doubles(compute_class_probabilities(normal, {2, 1}, parameters, 1)));
}

TEST_CASE("a calibration with a wrong size or a negative spread is a model error") {
    check_user_error([] { predict_normal(make_parameters(1, 1), {1, 1, 1}); });
    check_user_error([] { predict_normal(make_parameters(1, 1), {-1, 1}); });
    CHECK(fit_calibration(normal, make_parameters(0, 1), {}, false).empty());
}
