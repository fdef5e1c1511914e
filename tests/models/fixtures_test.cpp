// Compares with exact arithmetic (heads.json) and with other packages (peers.json).
#include <cmath>
#include <nlohmann/json.hpp>
#include <ranges>

#include "engine/core/files.h"
#include "models/head_evaluation.h"
#include "models/metrics/metrics.h"
#include "models/uncertainty/calibration.h"
#include "tests/models/graph_fixture.h"
#include "tests/support/support.h"

using namespace rung;
using namespace rung::testing;
using nlohmann::json;

namespace {

json load_fixture(const std::string& name) {
    return json::parse(read_file(get_source_path("tests/fixtures/" + name)));
}

void check_values_close(const std::vector<double>& actual, const std::vector<double>& expected,
                        double tolerance) {
    REQUIRE(actual.size() == expected.size());
    for (const auto [x, y] : std::views::zip(actual, expected))
        CHECK(std::abs(x - y) <= tolerance * std::max(1.0, std::abs(y)));
}

Tensor to_tensor(const ClassMatrix& rows) {
    const std::vector<double> cells(std::from_range, std::views::join(rows));
    return Tensor::of({std::ssize(rows), std::ssize(rows[0])}, cells);
}

struct ReferenceFixture {
    static constexpr Index classes = 5;
    json file = load_fixture("peers.json");
    ClassMatrix logits = file["logits"];
    Labels labels = file["labels"];
};

}  // namespace

TEST_CASE("the unimodal heads match 120-digit arithmetic, gradients included") {
    const json rows = load_fixture("heads.json");
    REQUIRE(rows.size() == 240);
    for (const json& row : rows) {
        INFO(row["head"].dump(), row["classes"].dump(), row["parameters"].dump());
        const HeadEvaluation evaluation =
            evaluate_head({row["head"]}, row["classes"], row["parameters"], row["label"]);
        check_values_close(evaluation.log_probabilities, row["log_probabilities"], 1e-5);
        check_values_close({evaluation.ot, evaluation.nll}, {row["ot"], row["nll"]}, 1e-5);
        check_values_close(evaluation.ot_gradient, row["d_ot"], 1e-5);
        check_values_close(evaluation.nll_gradient, row["d_nll"], 1e-5);
    }
}

TEST_CASE_FIXTURE(ReferenceFixture, "losses match PyTorch, dlordinal and SciPy") {
    const std::map<std::string, ComponentConfig> losses = {
        {"ot", {"ot"}},
        {"cross_entropy", {"cross_entropy"}},
        {"sord", {"cross_entropy", {{"target", "sord"}}}},
        {"emd", {"emd"}},
        {"cdw_ce", {"cdw_ce", {{"alpha", 2.0}}}},
        {"slace", {"slace", {{"alpha", 1.5}}}},
        {"kappa", {"kappa"}}};
    for (const auto& entry : file["softmax_losses"].items()) {
        CAPTURE(entry.key());
        const LossConfig loss_config{{losses.at(entry.key())}};
        check_values_close(
            {compute_loss({"softmax"}, classes, loss_config, to_tensor(logits), labels)},
            {entry.value()}, 1e-6);
    }
}

TEST_CASE_FIXTURE(ReferenceFixture, "the binary loss matches coral-pytorch") {
    const json& expected = file["binary_losses"];
    ClassMatrix coral, corn;
    for (const std::vector<double>& row : logits) {
        coral.push_back({row[0]});
        for (const double bias : expected["biases"]) coral.back().push_back(-bias);
        corn.emplace_back(row.begin(), row.end() - 1);
    }
    check_values_close({compute_loss({"coral"}, classes, {}, to_tensor(coral), labels),
                        compute_loss({"corn"}, classes, {}, to_tensor(corn), labels)},
                       {expected["coral"], expected["corn"]}, 1e-6);
}

TEST_CASE_FIXTURE(ReferenceFixture, "copoc matches dlordinal") {
    GraphFixture fixture;
    const Architecture architecture{{"linear"}, {"copoc"}, classes};
    const Value steps =
        head_parameters(architecture, fixture.graph.constant(to_tensor(logits)), fixture.layers);
    // The biases cancel the initial offsets of the head.
    fixture.weights.load_state_dict(
        {{"head.eta.weight", to_tensor(make_target_matrix("one_hot", classes))},
         {"head.eta.bias", Tensor::of<double>({classes}, {2, -1, -1, -1, -1})}});
    check_values_close(
        to_doubles(compute_class_probabilities(architecture, {}, fixture.evaluate_value(steps))),
        to_doubles(to_tensor(file["copoc"])), 1e-6);
}

TEST_CASE_FIXTURE(ReferenceFixture, "soft targets match dlordinal") {
    for (const json& target : file["soft_targets"]) {
        const ClassMatrix expected = target["table"];
        const std::string name = target["name"];
        INFO(name, " of ", expected.size());
        check_values_close(to_doubles(to_tensor(make_target_matrix(name, std::ssize(expected)))),
                           to_doubles(to_tensor(expected)), 1e-6);
    }
}

TEST_CASE_FIXTURE(ReferenceFixture, "metrics match scikit-learn, SciPy and dlordinal") {
    const Tensor p = compute_class_probabilities({{}, {"softmax"}, classes}, {}, to_tensor(logits));

    const Metrics metrics = compute_metrics(classes, labels, decode_modes(p), p.values<float>());
    for (const auto& entry : file["metrics"].items()) {
        CAPTURE(entry.key());
        check_values_close({metrics[entry.key()].value()}, {entry.value()}, 1e-6);
    }
}
