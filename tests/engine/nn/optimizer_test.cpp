#include "engine/nn/optimizer.h"

#include <doctest/doctest.h>

#include "engine/backends/reference/reference_backend.h"
#include "engine/nn/lr_scheduler.h"
#include "engine/ops/ops.h"

using namespace rung;
using doctest::Approx;

namespace {

// Returns w after step_count steps from w = 1, with the loss 3 w and learning rate 0.1.
double train_weight(const OptimizerOptions& options, int step_count) {
    const auto backend = make_reference_backend();
    Parameters parameters(*backend, 0, DType::f64);
    Graph graph;
    const Layers layers(graph, parameters, Mode::training);
    Optimizer optimizer(*backend, options);
    optimizer.minimize(3 * layers.get_parameter("w", {1}, Initializer::make_constant(1)), layers);
    Program program(*backend, graph, {});
    for (int step = 0; step < step_count; ++step) optimizer.step(program, 0.1);
    return parameters.get_state_dict().at("w").elements()[0];
}

}  // namespace

TEST_CASE("each optimizer method matches its update formula") {
    using enum OptimizerMethod;
    CHECK(train_weight({{.method = sgd}}, 2) == Approx(1 - 0.1 * 3 - 0.1 * (0.9 * 3 + 3)));
    CHECK(train_weight({{.method = sgd, .weight_decay = 2}}, 1) == Approx(1 - 0.1 * 5));
    CHECK(train_weight({{.method = sgd}, 0.5}, 1) == Approx(1 - 0.1 * 0.5));
    CHECK(train_weight({{.method = sgd}, 50}, 1) == Approx(1 - 0.1 * 3));
    CHECK(train_weight({{.method = sgd}, 0, [](auto&) { return 0.5; }}, 1) == Approx(1 - 0.05 * 3));
    CHECK(train_weight({{.method = adam}}, 3) == Approx(0.7));
    CHECK(train_weight({{.method = adam, .weight_decay = 2, .epsilon = 5}}, 1) == Approx(0.95));
    CHECK(train_weight({{.method = adamw, .weight_decay = 2, .epsilon = 3}}, 1) == Approx(0.75));
    const auto has_weight_decay = [](const std::string& name) { return name != "w"; };
    CHECK(train_weight({{sgd, 2}, 0, {}, has_weight_decay}, 1) == Approx(1 - 0.1 * 3));
}

TEST_CASE("LrScheduler implements warmup and the cosine, milestones and plateau policies") {
    const LrScheduler cosine({.learning_rate = 2, .epochs = 5, .warmup_epochs = 1});
    CHECK(cosine.get_learning_rate(0, 10) == Approx(0.2));
    CHECK(cosine.get_learning_rate(10, 10) == Approx(2));
    CHECK(cosine.get_learning_rate(30, 10) == Approx(1));

    const LrScheduler steps(
        {.policy = LrPolicy::milestones, .learning_rate = 1, .milestones = {2, 3}});
    CHECK(steps.get_learning_rate(19, 10) == 1);
    CHECK(steps.get_learning_rate(20, 10) == Approx(0.1));
    CHECK(steps.get_learning_rate(30, 10) == Approx(0.01));

    LrScheduler plateau({.policy = LrPolicy::plateau, .learning_rate = 1, .patience = 1});
    for (const double score : {5, 5, 4, 4}) plateau.record_score(score);
    CHECK(plateau.get_learning_rate(0, 1) == 1);
    plateau.record_score(4);
    CHECK(plateau.get_learning_rate(0, 1) == Approx(0.1));
}
