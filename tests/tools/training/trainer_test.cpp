// The trainer as a library call.
#include "tools/training/trainer.h"

#include <doctest/doctest.h>

#include <future>

#include "engine/backends/cpu/cpu_backend.h"
#include "engine/core/format.h"
#include "tests/tools/training/experiment.h"
#include "tools/inference/predictor.h"
#include "tools/training/training_step.h"

namespace rung::testing {
namespace {

double compute_max_difference(const Tensor& a, const Tensor& b) {
    REQUIRE(a.get_shape() == b.get_shape());
    double max_value = 0;
    for (Index i = 0; i < a.get_element_count(); ++i)
        max_value = std::max(max_value, std::abs(a.elements()[i] - b.elements()[i]));
    return max_value;
}

double compute_weight_change(const TrainingResult& from, const TrainingResult& to,
                             const std::string& name) {
    return compute_max_difference(from.model.weights.at(name), to.model.weights.at(name));
}

TEST_CASE_FIXTURE(Experiment, "an epoch uses all 33 samples with a batch size of 16") {
    struct BatchSizeRecorder : TrainingCallback {
        std::vector<Index> sizes;
        void on_step_end(Index batch_size, double) override { sizes.push_back(batch_size); }
    } recorder;
    write_table_dataset(55, true);
    load_config("table.json", {"train.epochs=1"});
    const TrainingResult run = run_training(resolve_overrides(), dataset, {}, recorder);
    CHECK(recorder.sizes == std::vector<Index>{11, 11, 11});

    // Each of the 33 labels affects the weights.
    for (const std::int32_t row : dataset.get_split_indices(Split::train)) {
        const std::int32_t label = std::exchange(dataset.labels[row], 3 - dataset.labels[row]);
        CHECK(compute_weight_change(run, train_model(), "fc1.weight") > 0);
        dataset.labels[row] = label;
    }
}

TEST_CASE_FIXTURE(Experiment, "concurrent runs equal a sequential run") {
    load_images();
    const Tensor expected = train_model().test.probabilities;
    const auto compute_probabilities = [&] { return train_model().test.probabilities; };
    auto first = std::async(std::launch::async, compute_probabilities);
    auto second = std::async(std::launch::async, compute_probabilities);
    CHECK(compute_max_difference(first.get(), expected) == 0);
    CHECK(compute_max_difference(second.get(), expected) == 0);
}

TEST_CASE_FIXTURE(Experiment, "train.keep selects the lowest validation MAE, or the last epoch") {
    load_table({"train.schedule=constant", "train.learning_rate=0.1"});
    const TrainingResult best = train_model({"train.epochs=20"});
    const Index epoch = best.selected_epochs[0];
    REQUIRE(epoch < 20);
    for (const EpochRecord& record : best.history)
        CHECK(record.validation["mae"] >= best.history[epoch - 1].validation["mae"]);

    const auto last = train_model({"train.keep=last", format_text("train.epochs={}", epoch)});
    CHECK(last.selected_epochs[0] == epoch);
    CHECK(compute_max_difference(last.test.probabilities, best.test.probabilities) == 0);
}

TEST_CASE_FIXTURE(Experiment, "milestones reduce the learning rate after their epochs") {
    load_table();
    const TrainingResult run = train_model({"train.epochs=3", "train.milestones=[2]"});
    CHECK(run.history[1].learning_rate == doctest::Approx(0.01));
    CHECK(run.history[2].learning_rate == doctest::Approx(0.001));
}

TEST_CASE_FIXTURE(Experiment, "fine-tuning applies normalization, backbone LR and frozen stages") {
    load_images();
    TrainingResult source = train_model({"train.seed=7"});
    source.model.normalization.mean = {0.1, 0.2, 0.3};
    const std::string file = get_path() / "source.safetensors";
    save_model(file, source.model);
    config = apply_overrides(config, {"model.weights=" + file, "train.learning_rate=0.01"});

    const TrainingResult frozen = train_model({"model.frozen_stages=3"});
    CHECK(frozen.model.normalization.mean == source.model.normalization.mean);
    for (const char* name : {"conv1.weight", "layer2.1.conv2.weight", "layer2.1.bn2.running_mean"})
        CHECK(compute_weight_change(source, frozen, name) == 0);
    CHECK(compute_weight_change(source, frozen, "layer3.0.conv1.weight") > 1e-3);

    // Adam changes a weight by about the learning rate per step, and there are at most 8 steps.
    const TrainingResult low_rate = train_model({"train.backbone_learning_rate=1e-5"});
    CHECK(compute_weight_change(source, low_rate, "conv1.weight") > 1e-6);
    CHECK(compute_weight_change(source, low_rate, "conv1.weight") < 2e-4);
    const auto zero_rate =
        train_model({"train.backbone_learning_rate=1e-5", "train.warmup_epochs=1e6"});
    CHECK(compute_weight_change(low_rate, zero_rate, "head.mu.weight") > 1e-3);
}

// A GPU gathers each batch if its memory is too small for the image cache.
TEST_CASE_FIXTURE(Experiment, "per-batch gathering gives the losses of a shared image cache") {
    load_images();
    const PreparedInputs& inputs = dataset.get_input();
    const Architecture architecture{{.name = "resnet18", .width = 4}, {"normal"}, 3};
    const Model model{architecture, dataset.schema.preprocessing};
    const auto compute_losses = [&](bool is_cache_shared) {
        const auto backend = make_cpu_backend({.threads = 1});
        Parameters parameters(*backend, 0);
        const auto binder =
            is_cache_shared ? InputBinder(model, inputs, *backend) : InputBinder(model, inputs);
        TrainingStep step({architecture}, parameters, binder, inputs);
        const BatchSampler sampler(dataset, 8, 0, 0);
        std::vector<double> result;
        for (Index i = 0; i < sampler.size(); ++i)
            result.push_back(step.run_step(sampler.get_batch(i), 1e-3));
        return result;
    };
    CHECK(compute_losses(true) == compute_losses(false));
}

TEST_CASE_FIXTURE(Experiment, "with balancing, probabilities are unimodal and match the priors") {
    Random random(3);
    std::string table = "x,grade\n";
    for (int i = 0; i < 3000; ++i) {
        const double x = random.next_normal();
        const double score = x + 1.2 * random.next_normal();
        table += format_text("{:.5f},{}\n", x, (score > 1.3) + (score > 2.4));
    }
    write_file("skewed.csv", table);
    write_file("skewed.json", R"({
        "data": {"path": "skewed.csv", "label": "grade", "split": {"validation": 0.3, "test": 0.3}},
        "model": {"hidden": [8]}, "train": {"epochs": 8, "learning_rate": 0.02}})");
    const auto compute_mean_of_class_0 = [](const Tensor& probabilities) {
        double sum = 0;
        for (Index row = 0; row < probabilities.get_shape()[0]; ++row)
            sum += get_probability_row(probabilities, row)[0];
        return sum / static_cast<double>(probabilities.get_shape()[0]);
    };
    for (const char* balance : {"data.balance=weights", "data.balance=sampling"}) {
        INFO(std::string(balance));
        load_config("skewed.json", {balance});
        const TrainingResult run = train_model();
        const double prior =
            double(std::ranges::count(run.test.labels, 0)) / run.test.labels.size();
        const Tensor uncalibrated =
            compute_class_probabilities(run.model.architecture, {}, run.test.head_parameters);
        CHECK(compute_mean_of_class_0(uncalibrated) < prior - 0.15);
        CHECK(std::abs(compute_mean_of_class_0(run.test.probabilities) - prior) < 0.04);
        CHECK(run.test.metrics["unimodal"] == 1);
    }
}

}  // namespace
}  // namespace rung::testing
