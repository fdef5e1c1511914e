#include <doctest/doctest.h>

#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "engine/core/files.h"
#include "engine/core/random.h"
#include "engine/distributed/process_group.h"
#include "tests/support/support.h"
#include "tests/tools/compare/user_error.h"
#include "tools/compare/methods.h"
#include "tools/compare/scoring.h"
#include "tools/compare/summary.h"
#include "tools/config/json_text.h"

using namespace rung;
using namespace rung::testing;
using doctest::Approx;
namespace fs = std::filesystem;

namespace {

struct ComparisonFixture {
    TemporaryDirectory directory;
    const fs::path output = directory / "out";
    ComparisonPlan plan{
        .methods = {"proposed", "pom"}, .seed_count = 2, .output_directory = output};
    int trained_run_count = 0;

    ComparisonFixture() {
        write_table(1);
        plan.config = read_config(directory.write_file("job.json", R"({
            "data": {"path": "table.csv", "label": "grade", "group": "patient"},
            "model": {"hidden": [8]}, "train": {"epochs": 2}})"));
    }

    void write_table(std::uint64_t seed) const {
        Random random(seed);
        std::string text = "patient,x,z,grade\n";
        for (int row = 0; row < 120; ++row) {
            const Index grade = random.next_index(4);
            const double x = static_cast<double>(grade) + random.next_normal();
            text += format_text("p{},{},{},{}\n", row / 2, x, random.next_normal(), grade);
        }
        directory.write_file("table.csv", text);
    }

    Comparison run_comparison(const ExecutionContext& context = {}) {
        trained_run_count = 0;
        return compare_methods(plan, context, [&](const std::string& line) {
            trained_run_count += line.contains(" s; ") ? 1 : 0;
        });
    }

    void check_input_error(const char* expected_text) {
        check_user_error([&] { run_comparison(); }, expected_text);
    }
};

// One rank of two. The other rank contributes zeros to every all-reduce.
struct StubProcessGroup : ProcessGroup {
    int rank_index = 0;

    int get_rank() const override { return rank_index; }
    int get_world_size() const override { return 2; }
    int get_local_rank() const override { return rank_index; }
    int get_local_world_size() const override { return 2; }
    void all_reduce(TypedPointer, Index) override {}
    void start_all_reduce(TypedPointer, Index) override { FAIL("a run was shared between ranks"); }
    void wait_all_reduce(TypedPointer) override {}
    void broadcast(void*, Index) override {}
};

}  // namespace

TEST_CASE_FIXTURE(ComparisonFixture, "methods share their splits, and metrics match the runs") {
    const Comparison comparison = run_comparison();
    const std::string split = read_file(output / "proposed/seed0/split.csv");
    CHECK(split == read_file(output / "pom/seed0/split.csv"));
    CHECK(split != read_file(output / "proposed/seed1/split.csv"));

    const auto compute_mae = [&](const char* name) {
        return score_predictions(output / name / "predictions.csv", {}).metrics["mae"].value();
    };
    const double first = compute_mae("pom/seed0") - compute_mae("proposed/seed0");
    const double second = compute_mae("pom/seed1") - compute_mae("proposed/seed1");
    const Json pom = serialize_comparison(comparison)["methods"]["pom"];
    CHECK(pom["description"] == "cumulative on linear; cross_entropy");
    CHECK(pom["mae"]["mean"].get<double>() ==
          Approx((compute_mae("pom/seed0") + compute_mae("pom/seed1")) / 2));
    CHECK(pom["mae"]["difference"]["mean"].get<double>() == Approx((first + second) / 2));
    CHECK(pom["mae"]["difference"]["std"].get<double>() ==
          Approx(std::abs(first - second) / std::sqrt(2)));
    CHECK(pom["mae_mode"] == pom["mae"]);
    CHECK(summarize_metric(comparison, 0, uncalibrated_entropy_ratio_key).count == 2);
}

TEST_CASE_FIXTURE(ComparisonFixture, "completed runs are reused, with any thread count") {
    const std::string expected_csv = format_comparison_csv(run_comparison({.thread_count = 3}));
    CHECK(trained_run_count == 4);
    fs::remove(output / "pom/seed1/metrics.json");
    fs::remove(output / "proposed/seed0/compared.json");
    CHECK(format_comparison_csv(run_comparison()) == expected_csv);
    CHECK(trained_run_count == 2);

    plan.config.train.epochs = 3;
    check_input_error("train.epochs is 3, but the stored run has 2");
    plan.config.train.epochs = 2;
    write_table(2);
    check_input_error("table.csv has changed");
    plan.existing_run_policy = ExistingRunPolicy::overwrite;
    CHECK(format_comparison_csv(run_comparison()) != expected_csv);
}

TEST_CASE_FIXTURE(ComparisonFixture, "cross-validation tests each group exactly once") {
    plan.methods = {"regression"};
    plan.seed_count = 1;
    plan.fold_count = 3;
    std::map<int, std::set<std::string>> trials_by_patient;
    int test_row_count = 0;
    for (const std::string& trial : run_comparison().trials) {
        const std::string text = read_file(output / "regression" / trial / "split.csv");
        for (int row = 0; row < 120; ++row) {
            if (!text.contains(format_text("\n{},test,", row + 1))) continue;
            trials_by_patient[row / 2].insert(trial);
            ++test_row_count;
        }
    }
    CHECK(test_row_count == 120);
    CHECK(trials_by_patient.size() == 60);
    for (const auto& patient : trials_by_patient) CHECK(patient.second.size() == 1);
}

TEST_CASE_FIXTURE(ComparisonFixture, "ranks train disjoint runs, which sum to the full result") {
    StubProcessGroup process_group;
    const Tensor first = run_comparison({1, &process_group}).metric_values;
    CHECK(trained_run_count == 2);
    process_group.rank_index = 1;
    const Tensor second = run_comparison({1, &process_group}).metric_values;
    CHECK(trained_run_count == 2);
    const Tensor all = run_comparison().metric_values;
    CHECK(trained_run_count == 0);
    for (Index i = 0; i < all.get_element_count(); ++i) {
        if (std::isnan(all.elements()[i])) continue;
        CHECK(first.elements()[i] + second.elements()[i] == all.elements()[i]);
    }
}

TEST_CASE_FIXTURE(ComparisonFixture, "every method trains, and its model file loads") {
    plan.methods = get_method_names();
    plan.methods.emplace_back("logistic+slace");
    plan.seed_count = 1;
    const Comparison comparison = run_comparison({.thread_count = 2});
    for (Index i = 0; i < std::ssize(plan.methods); ++i) {
        CAPTURE(plan.methods[i]);
        CHECK(summarize_metric(comparison, i, "nll").count == 1);
        CHECK(load_model(output / plan.methods[i] / "seed0").architecture.classes == 4);
    }
}

TEST_CASE_FIXTURE(ComparisonFixture, "an invalid method stops the comparison before any run") {
    plan.methods = {"proposed", "corral"};
    check_input_error("Did you mean coral?");
    plan.methods = {"proposed", "normal+binary"};
    check_input_error("binary supports coral or corn");
    plan.methods = {"proposed", "../x+ot"};
    check_input_error("unknown name \"../x\"");
    plan.methods = {"pom", "pom"};
    check_input_error("duplicate method");
    CHECK_FALSE(fs::exists(output));
}

TEST_CASE("proportional odds reaches the likelihood of statsmodels" *
          doctest::test_suite("real data")) {
    const TemporaryDirectory directory;
    // All rows are used for training, as in statsmodels. With train.keep=last, the validation copy
    // has no effect.
    const std::string wine = get_dataset_path("winequality-red.csv");
    const Config config = apply_method(
        read_config(directory.write_file("job.json", "{}"),
                    {"data.path=" + wine, "data.validation_path=" + wine, "data.test_path=" + wine,
                     "data.label=quality", "train.epochs=1000", "train.batch_size=1599",
                     "train.learning_rate=0.05", "train.weight_decay=0", "train.keep=last"}),
        "pom");
    const Dataset dataset = make_dataset(load_samples(config.data, config.data.path, 1), {});
    REQUIRE(dataset.get_split_indices(Split::train).size() == 1599);
    TrainingCallback callback;
    const auto run = run_training(resolve_config(config, dataset.schema), dataset, {}, callback);
    const double log_likelihood = -1599 * run.history.back().loss;
    const double expected =
        read_json(get_source_path("tests/fixtures/peers.json"))["wine_log_likelihood"];
    MESSAGE("log-likelihood ", log_likelihood, "; statsmodels has ", expected);
    CHECK(std::abs(log_likelihood / expected - 1) < 0.001);
}
