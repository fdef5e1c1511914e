// Properties of every registered head and loss.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>

#include "engine/nn/optimizer.h"
#include "engine/ops/autograd.h"
#include "models/head_evaluation.h"
#include "models/uncertainty/calibration.h"
#include "tests/models/graph_fixture.h"

using namespace rung;
using namespace rung::testing;

namespace {

struct Method {
    ComponentConfig head;
    LossConfig loss_config;

    std::string to_string() const {
        return format_component(head) +
               (loss_config.losses.empty() ? "" : ", " + format_component(loss_config.losses[0]));
    }
};

// Each variant of each head with its default loss, and each variant of each loss with two heads.
std::vector<Method> list_methods() {
    std::vector<Method> methods = {{{"binomial", {{"tau", 1.0}}}}, {{"poisson", {{"tau", 0.3}}}}};
    for (const ComponentConfig& head : list_variants(get_head_schemas())) methods.push_back({head});
    for (const ComponentConfig& loss : list_variants(get_loss_schemas())) {
        if (loss.name == "binary") continue;
        methods.push_back({{"softmax"}, {{loss}}});
        if (loss.options.empty()) methods.push_back({{"normal"}, {{loss}}});
    }
    return methods;
}

Tensor make_identity_matrix(Index size, double scale) {
    return generate_tensor({size, size}, [&](Index i) { return i % (size + 1) == 0 ? scale : 0; });
}

void check_distributions(const Tensor& p, bool unimodal) {
    for (Index row = 0; row < p.get_shape()[0]; ++row) {
        const Probabilities values = p.slice_rows(row, 1).values<float>();
        REQUIRE(std::abs(std::accumulate(values.begin(), values.end(), 0.0) - 1) < 1e-6);
        REQUIRE(std::ranges::min(values) >= 0);
        if (unimodal) REQUIRE(is_unimodal(values));
    }
}

// Row n of the features is one-hot, so its raw head outputs are column n of the weights. These get
// magnitudes in [1e-2, 1e4], including exactly 1e4, or the value 0.
void set_extreme_weights(Parameters& weights, Random& random) {
    StateDict tensors = weights.get_state_dict();
    for (auto& entry : tensors) {
        const bool is_matrix = entry.second.get_shape().get_rank() == 2;
        for (double& weight : entry.second.values<double>()) {
            const double power = std::min(4.0, random.uniform(-2, 4.5));
            const double sign = random.next_index(2) == 0 ? 1 : -1;
            weight = is_matrix ? sign * std::pow(10, power) : 2 * random.next_normal();
            if (entry.first.ends_with("bias") || random.next_index(12) == 0) weight = 0;
        }
    }
    weights.load_state_dict(tensors);
}

Calibration make_random_calibration(Index parameters, Random& random) {
    Calibration calibration = {std::pow(10, random.uniform(-2, 4)), random.uniform(0.1, 1.5),
                               random.uniform(0.3, 3)};
    for (Index i = 0; i < parameters; ++i) calibration.push_back(random.next_normal());
    return calibration;
}

void check_extreme_outputs(const ComponentConfig& head, Index classes, Random& random) {
    constexpr Index rows = 16;
    INFO(format_component(head), " with ", classes, " classes");
    const Architecture architecture{{"linear"}, head, classes};
    const ConfiguredHead configured(head, classes);
    Labels labels(rows);
    for (std::int32_t& label : labels)
        label = static_cast<std::int32_t>(random.next_index(classes));

    GraphFixture fixture;
    auto& [backend, weights, graph, layers] = fixture;
    const Value one_hot = graph.constant(make_identity_matrix(rows, 1));
    const Value output = head_parameters(architecture, one_hot, layers);
    const Value loss = batch_loss(architecture, {}, output, fixture.make_constant(labels), layers);
    set_extreme_weights(weights, random);
    // Averages adjacent rows, as TTA or an ensemble would.
    const Value mean = (slice(output, 0, rows - 1, 0) + slice(output, 1, rows - 1, 0)) / 2;
    std::vector outputs = {output, exp(configured.compute_log_probabilities(output)), mean, loss};
    outputs.append_range(build_parameter_gradients(loss, layers));
    Program program(*backend, graph, outputs);
    program.run();
    // Gradients must be finite in f32, the dtype of the weights.
    for (int i = 0; i < std::ssize(outputs); ++i) {
        const auto values = to_doubles(program.output(i).to_dtype(DType::f32));
        REQUIRE(std::ranges::all_of(values, [](double x) { return std::isfinite(x); }));
    }

    const Tensor& parameters = program.output(0);
    const Tensor p = compute_class_probabilities(architecture, {}, parameters);
    // The output equals the head's formula, so enforce_unimodality masks no second mode.
    for (Index i = 0; i < p.get_element_count(); ++i) {
        const double exact = program.output(1).elements()[i];
        if (std::abs(p.elements()[i] - exact) > 2e-7 * exact + 1e-44)
            FAIL("probability ", i, " is ", p.elements()[i], ", expected ", exact);
    }
    const bool unimodal = configured.head.always_unimodal;
    const Calibration calibration = make_random_calibration(output.get_shape()[1], random);
    const auto check_calibrated = [&](const Calibration& values, const Tensor& inputs) {
        check_distributions(compute_class_probabilities(architecture, values, inputs), unimodal);
    };
    check_distributions(p, unimodal);
    check_calibrated({calibration[0], calibration[1]}, parameters);
    check_calibrated(calibration, program.output(2));
}

}  // namespace

TEST_CASE("extreme outputs give finite, unimodal probabilities and finite gradients") {
    Random random(2021);
    for (const ComponentConfig& head : list_variants(get_head_schemas())) {
        for (const Index classes : {Index{2}, Index{3}, 4 + random.next_index(12),
                                    16 + random.next_index(184), Index{200}})
            check_extreme_outputs(head, classes, random);
    }
    for (Index classes = 2; classes <= 200; ++classes)
        check_extreme_outputs({"normal"}, classes, random);
}

TEST_CASE("a normal head is unimodal at a sigma where rounding error determines the order") {
    Random random(3);
    const Tensor parameters = generate_tensor({200, 2}, [&](Index i) {
        return i % 2 == 0 ? random.uniform(-1, 1) : std::pow(10, random.uniform(2, 7));
    });
    check_distributions(compute_class_probabilities({{}, {"normal"}, 200}, {}, parameters), true);
}

TEST_CASE("the gradients of every head and loss match finite differences") {
    for (Method method : list_methods()) {
        INFO(method.to_string());
        method.loss_config.class_weights = {1, 2, 0.5, 1, 3};
        const Architecture architecture{{"linear"}, method.head, 5};
        Random random(7);
        GraphFixture fixture;
        auto& [backend, weights, graph, layers] = fixture;
        const Value features =
            graph.constant(generate_tensor({4, 2}, [&](Index) { return random.next_normal(); }));
        const Value loss = batch_loss(architecture, method.loss_config,
                                      head_parameters(architecture, features, layers),
                                      fixture.make_constant({0, 4, 1, 4}), layers);
        Program forward(*backend, graph, {loss});
        Program backward(*backend, graph, build_parameter_gradients(loss, layers));
        backward.run();

        for (const auto& [index, trainable] :
             std::views::enumerate(layers.get_trainable_parameters())) {
            const Variable& variable = weights.get_variables().at(trainable.name);
            const Tensor start = variable.read_tensor().clone();
            const auto compute_perturbed_loss = [&](Index i, double change) {
                const Tensor perturbed = start.clone();
                perturbed.values<double>()[i] += change;
                variable.write_tensor(perturbed);
                forward.run();
                variable.write_tensor(start);
                return forward.output().elements()[0];
            };
            for (Index i = 0; i < start.get_element_count(); ++i) {
                const double gradient =
                    (compute_perturbed_loss(i, 1e-6) - compute_perturbed_loss(i, -1e-6)) / 2e-6;
                CHECK(backward.output(int(index)).elements()[i] == Approx(gradient).epsilon(1e-6));
            }
        }
    }
}

TEST_CASE("every head and loss learns separable classes from batches with missing classes") {
    constexpr Index classes = 4, batch = 3;
    for (const Method& method : list_methods()) {
        INFO(method.to_string());
        const Architecture architecture{{"linear"}, method.head, classes};
        GraphFixture fixture;
        auto& [backend, weights, graph, layers] = fixture;
        const Value labels = graph.input("labels", {DType::i32, {batch}});
        // Each class has a one-hot feature, scaled to dominate the shared bias.
        const Value table = graph.constant(make_identity_matrix(classes, 4));
        Program predict(*backend, graph, {head_parameters(architecture, table, layers)});
        const Value output = head_parameters(architecture, index_select(table, labels), layers);
        Optimizer adam(*backend, {});
        adam.minimize(batch_loss(architecture, method.loss_config, output, labels, layers), layers);
        Program train(*backend, graph, {});
        for (Index step = 0; step < 400; ++step) {
            for (Index row = 0; row < batch; ++row)
                train.input("labels").elements().set(row, double((step + row) % classes));
            adam.step(train, 0.01);
        }

        predict.run();
        const Tensor p = compute_class_probabilities(architecture, {}, predict.output());
        // Squared error trains the expectation alone.
        const bool uses_mean = method.to_string().ends_with("squared_error");
        const DecodingRule rule = uses_mean ? DecodingRule::expectation : DecodingRule::mode;
        for (Index y = 0; y < classes; ++y)
            CHECK(decode_grade(p.slice_rows(y, 1).values<float>(), rule) == y);
    }
}

TEST_CASE("the cumulative links and stick breaking follow their formulas") {
    const auto get_probability = [](const ComponentConfig& head, std::vector<double> x, Index i) {
        return std::exp(evaluate_head(head, 3, x, 0).log_probabilities[i]);
    };
    const std::map<std::string, double (*)(double)> links = {
        {"logit", [](double z) { return 1 / (1 + std::exp(-z)); }},
        {"probit", [](double z) { return std::erfc(-z / std::sqrt(2)) / 2; }},
        {"cloglog", [](double z) { return 1 - std::exp(-std::exp(z)); }}};
    for (const auto& [link, cdf] : links) {
        const ComponentConfig head{"cumulative", {{"link", link}}};
        CHECK(get_probability(head, {0.3, -1, 0.5}, 0) == Approx(cdf(-1.3)));
        CHECK(get_probability(head, {0.3, -1, 0.5}, 1) == Approx(cdf(0.2) - cdf(-1.3)));
        CHECK(get_probability(head, {0.3, -1, 0.5}, 2) == Approx(1 - cdf(0.2)));
    }
    CHECK(get_probability({"stick_breaking"}, {std::log(3), 0}, 0) == Approx(0.75));
    CHECK(get_probability({"stick_breaking"}, {std::log(3), 0}, 2) == Approx(0.125));
    // The two cumulative sums are (1, 3, 7) and (7, 6, 4).
    CHECK(get_probability({"unimodal_net"}, {1, 2, 4}, 0) ==
          Approx(1 / (1 + std::exp(2) + std::exp(3))));
}

TEST_CASE_FIXTURE(GraphFixture, "coral sorts its biases, ties included") {
    const Value output = head_parameters({{"linear"}, {"coral"}, 4},
                                         graph.add_filled_constant(DType::f64, {1, 1}, 0), layers);
    // The thresholds start at (-2, 0, 2), and become (1, -3, 1).
    weights.get_variables().at("head.biases").write_tensor(Tensor::of<double>({3}, {-3, 3, 1}));
    const std::vector<double> parameters = to_doubles(evaluate_value(output));
    CHECK(parameters[1] == Approx(-3));
    CHECK(parameters[2] == Approx(1));
    CHECK(parameters[3] == Approx(1));
    CHECK(parameters[3] > parameters[2]);
}

TEST_CASE("losses apply powers, cost matrices, class weights and soft targets") {
    const Tensor logits = Tensor::of<double>({1, 3}, {std::log(0.5), std::log(0.3), std::log(0.2)});
    const auto get_loss = [&](const LossConfig& loss_config) {
        return compute_loss({"softmax"}, 3, loss_config, logits, {0});
    };
    const ClassMatrix costs = {{0, 10, 1}, {5, 0, 5}, {7, 7, 0}};
    CHECK(get_loss({{{"ot", {{"power", 2.0}}}}}) == Approx(0.3 + 4 * 0.2));
    CHECK(get_loss({{{"ot", {{"costs", costs}}}}}) == Approx(3.2));
    CHECK(get_loss({{{"emd", {{"distance", "l1"}}}}}) == Approx(0.7));
    CHECK(get_loss({{{"squared_error"}}}) == Approx(0.49));
    CHECK(get_loss({}) == Approx(0.7 + 0.1 * std::log(2)));
    CHECK(get_loss({{{"ot"}}, {3, 1, 1}}) == Approx(2.1));
    CHECK(get_loss({{{"cross_entropy", {{"target", costs}}}}}) ==
          Approx(-(10 * std::log(0.3) + std::log(0.2)) / 11));

    CHECK(make_target_matrix("dldl", 3)[0][2] ==
          Approx(std::exp(-2) / (1 + std::exp(-0.5) + std::exp(-2))));
    CHECK(make_target_matrix("liu", 3)[1][1] ==
          Approx(0.8 + 0.15 / (1 + 2 * std::exp(-1)) + 0.05 / 3));
}

TEST_CASE("invalid heads, losses and options throw errors that list the valid values") {
    const auto check_error = [](const ComponentConfig& head, const ComponentConfig& loss,
                                const char* expected_text) {
        check_user_error([&] { check_head_and_losses(head, {loss}, 2); }, expected_text);
    };
    check_error({"normal"}, {"binary"}, "loss binary supports coral or corn");
    check_error({"regression"}, {"ot"}, "regression supports squared_error");
    check_error({"gauss"}, {"ot"}, "expected normal, logistic");
    check_error({"normal", {{"tau", 1.0}}}, {"ot"}, "no option \"tau\"");
    check_error({"poisson", {{"tau", 0.0}}}, {"ot"}, "learned, input or a number in [0.01");
    check_error({"normal"}, {"ot", {{"power", "two"}}}, "a number in [0, 10]");
    check_error({"normal"}, {"ot", {{"costs", ClassMatrix{{0, 1}, {1}}}}}, "2 x 2");
    check_error({"normal"}, {"ot", {{"costs", ClassMatrix{{0, -1}, {1, 0}}}}},
                "non-negative, got -1");
    check_error({"normal"}, {"ot", {{"weight", 0.0}}}, "is 0 for every loss");
    check_error({"normal"}, {"emd", {{"target", ClassMatrix{{0, 0}, {0, 1}}}}},
                "expected a positive sum");
    check_error({"normal"}, {"emd", {{"target", "beta"}}}, "3 to 14 classes");
    check_user_error([] { evaluate_head({"normal"}, 5, {0}, 0); }, "takes 2");
    check_user_error([] { evaluate_head({"cauchy"}, 5, {0, -1}, 0); });
    check_user_error([] { evaluate_head({"binomial"}, 5, {1.5, 1}, 0); });
}
