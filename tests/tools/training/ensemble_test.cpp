// SWA, flip TTA, ensembles, and the rows that each phase of training may read.
#include <doctest/doctest.h>

#include <set>

#include "data/dataset/batch_sampler.h"
#include "engine/backends/cpu/cpu_backend.h"
#include "engine/core/format.h"
#include "models/heads/head.h"
#include "tests/tools/training/experiment.h"
#include "tools/inference/ensemble.h"
#include "tools/inference/predictor.h"
#include "tools/training/validation_partition.h"

namespace rung::testing {
namespace {

void check_tensors_close(const Tensor& actual, const Tensor& expected, double tolerance) {
    REQUIRE(actual.get_shape() == expected.get_shape());
    double max_error = 0;
    for (Index i = 0; i < actual.get_element_count(); ++i) {
        const double reference = expected.elements()[i];
        const double error = std::abs(actual.elements()[i] - reference);
        max_error = std::max(max_error, error / (1 + std::abs(reference)));
    }
    CHECK(max_error <= tolerance);
}

Tensor compute_mean(const std::vector<Tensor>& tensors) {
    Tensor mean(DType::f64, tensors[0].get_shape());
    for (const Tensor& tensor : tensors) {
        for (Index i = 0; i < mean.get_element_count(); ++i) {
            mean.values<double>()[i] += tensor.elements()[i] / static_cast<double>(tensors.size());
        }
    }
    return mean;
}

Tensor run_model(const Model& model, const PreparedInputs& inputs, RowIndices rows) {
    const auto backend = make_cpu_backend({.threads = 1});
    return Predictor(model, *backend, DType::f32, 1)
        .get_forward_pass(inputs)
        .compute_head_parameters(inputs, rows);
}

PreparedInputs flip_images(const PreparedInputs& inputs, bool is_horizontal, bool is_vertical) {
    const Shape& shape = inputs.values.get_shape();
    PreparedInputs result{inputs.values.clone(), inputs.gains};
    for (Index i = 0; i < inputs.values.get_element_count(); ++i) {
        const Index x = i / shape[3] % shape[2];
        const Index y = i / shape[3] / shape[2] % shape[1];
        const Index dx = is_horizontal ? shape[2] - 1 - 2 * x : 0;
        const Index dy = is_vertical ? shape[1] - 1 - 2 * y : 0;
        const Index source_index = i + (dy * shape[2] + dx) * shape[3];
        result.values.elements().set(i, inputs.values.elements()[source_index]);
    }
    return result;
}

// Writes each of the 300 rows `copy_count` times, and assigns row i to patient i % patient_count.
void write_grouped_table(const Workspace& workspace, int copy_count, std::size_t patient_count) {
    workspace.write_table_dataset(300);
    const StringList lines = workspace.read_lines("table.csv");
    std::string table = lines[0] + ",patient\n";
    for (std::size_t i = 1; i < lines.size(); ++i) {
        for (int copy = 0; copy < copy_count; ++copy)
            table += format_text("{},p{}\n", lines[i], i % patient_count);
    }
    workspace.write_file("table.csv", table);
}

TEST_CASE_FIXTURE(Experiment, "SWA gives the mean of the weights after each of the final steps") {
    load_table({"train.schedule=constant", "train.batch_size=1000"});
    std::vector<Tensor> last;
    for (const char* epochs : {"train.epochs=4", "train.epochs=5", "train.epochs=6"})
        last.push_back(train_model({"train.keep=last", epochs}).model.weights.at("fc1.weight"));
    const TrainingResult run =
        train_model({"train.keep=average", "train.epochs=6", "train.average_share=0.5"});
    check_tensors_close(run.model.weights.at("fc1.weight"), compute_mean(last), 1e-6);
}

TEST_CASE_FIXTURE(Experiment, "SWA recomputes the batch-norm statistics for the averaged weights") {
    load_images({"train.keep=average", "train.learning_rate=0.02"});
    const TrainingResult run = train_model();

    // The stem's mean output over the batches that follow the last epoch, computed directly.
    const auto backend = make_cpu_backend({.threads = 1});
    Parameters parameters(*backend, 0);
    parameters.set_initial_state(run.model.weights, "the run");
    const InputBinder binder(run.model, dataset.get_input());
    const BatchSampler sampler(dataset, 8, 0, 2);
    std::vector<Tensor> means, variances;
    for (Index i = 0; i < sampler.size(); ++i) {
        const Batch batch = sampler.get_batch(i);
        Graph graph;
        const Value feature_maps =
            Layers(graph, parameters, Mode::prediction)
                .convolution("conv1", binder.declare_inputs(graph, batch.size(), DType::f32),
                             {.channels = 4, .kernel = 7, .stride = 2, .padding = 3});
        Program program(*backend, graph, {channel_sums(feature_maps)});
        binder.bind_batch(program, dataset.get_input(), batch.indices.values<std::int32_t>(),
                          batch.augmentations);
        program.run();
        const double count = static_cast<double>(feature_maps.get_element_count()) / 4;
        const std::span<double> sums = program.output().values<double>();
        const auto mean = means.emplace_back(DType::f64, Shape{4}).values<double>();
        const auto variance = variances.emplace_back(DType::f64, Shape{4}).values<double>();
        for (int c = 0; c < 4; ++c) {
            mean[c] = sums[c] / count;
            variance[c] = (sums[4 + c] - sums[c] * sums[c] / count) / (count - 1);
        }
    }
    check_tensors_close(run.model.weights.at("bn1.running_mean"), compute_mean(means), 1e-5);
    check_tensors_close(run.model.weights.at("bn1.running_var"), compute_mean(variances), 1e-5);
}

TEST_CASE_FIXTURE(Experiment, "flip TTA and ensembles average head parameters of upscaled inputs") {
    load_images({"data.size=[36,28]", "data.augment.crop=0.8"});
    const PreparedInputs& inputs = dataset.get_input();
    const TrainingResult run = train_model({"ensemble.members=2", "model.flips=both"});
    std::vector<Tensor> outputs;
    for (Index member = 0; member < 2; ++member) {
        Model single = run.model;
        single.weights = get_member_weights(run.model, member);
        single.member_count = 1;
        single.flips = FlipTta::none;
        for (int view = 0; view < 4; ++view) {
            const PreparedInputs flipped = flip_images(inputs, view % 2 == 1, view / 2 == 1);
            outputs.push_back(run_model(single, flipped, run.test.rows));
        }
    }
    CHECK(outputs[0].elements()[0] != outputs[1].elements()[0]);
    CHECK(outputs[0].elements()[0] != outputs[4].elements()[0]);
    check_tensors_close(run.test.head_parameters, compute_mean(outputs), 1e-5);

    save_model(get_path() / "model.safetensors", run.model);
    Model loaded = load_model(get_path() / "model.safetensors");
    check_tensors_close(run_model(loaded, inputs, run.test.rows), run.test.head_parameters, 0);
    loaded.flips = FlipTta::vertical;
    check_tensors_close(run_model(loaded, inputs, run.test.rows),
                        compute_mean({outputs[0], outputs[2], outputs[4], outputs[6]}), 1e-5);
}

// Barely trained members differ most, and a high learning rate makes their distributions narrow.
TEST_CASE_FIXTURE(Experiment, "heads stay unimodal after flip TTA, ensembling and calibration") {
    load_images({"data.classes=[0,a,b,c,1,d,e,f,2]", "train.epochs=1", "train.learning_rate=0.05",
                 "model.flips=horizontal", "ensemble.members=2", "data.balance=weights"});
    PreparedInputs noise = flip_images(dataset.get_input(), false, false);
    Random random(5);
    for (Index i = 0; i < noise.values.get_element_count(); ++i) {
        noise.values.elements().set(i, static_cast<double>(random.next_index(1 + i / 211 % 256)));
    }
    const std::vector<std::int32_t> rows = make_row_indices(noise.get_sample_count());
    int head_count = 0;
    for (const ComponentSchema& head : get_head_schemas()) {
        if (!is_always_unimodal({{}, {head.name}, 9})) continue;
        INFO(head.name);
        ++head_count;
        const TrainingResult run = train_model({"model.head=" + head.name});
        CHECK(run.test.metrics["unimodal"] == 1);
        const Model& model = run.model;
        const Tensor parameters = run_model(model, noise, rows);

        // The exact formula, without the correction of rounding errors.
        Graph graph;
        const Value log_p = compute_calibrated_log_probabilities(
            model.architecture, model.calibration, graph.constant(parameters));
        const auto backend = make_cpu_backend({.threads = 1});
        Program program(*backend, graph, {log_p});
        program.run();
        const Tensor exact = program.output().to_dtype(DType::f32);
        const Tensor actual =
            compute_class_probabilities(model.architecture, model.calibration, parameters);
        for (const Index row : rows) {
            REQUIRE(is_unimodal(get_probability_row(exact, row)));
            REQUIRE(is_unimodal(get_probability_row(actual, row)));
        }
    }
    CHECK(head_count >= 8);
}

TEST_CASE_FIXTURE(Experiment, "member 0 is the single model, and adjacent seeds share no member") {
    load_table();
    const auto get_weight = [](const TrainingResult& run, Index member = 0) {
        return get_member_weights(run.model, member).at("fc1.weight").elements()[0];
    };
    const TrainingResult ensemble = train_model({"ensemble.members=2"});
    CHECK(ensemble.history.size() == 20);
    CHECK(get_weight(ensemble, 0) == get_weight(train_model()));
    CHECK(get_weight(ensemble, 1) !=
          get_weight(train_model({"train.seed=1", "data.split_seed=0"})));
}

TEST_CASE_FIXTURE(Experiment, "an ensemble is calibrated on its averaged output") {
    load_table({"ensemble.members=3", "train.epochs=2"}, 300);
    const TrainingResult run = train_model();
    const Architecture& architecture = run.model.architecture;
    const auto rows = partition_validation_split(run.config, dataset).selection_rows;
    std::vector<std::int32_t> labels;
    for (const std::int32_t row : rows) labels.push_back(dataset.labels[row]);
    const Tensor parameters = run_model(run.model, dataset.get_input(), rows);
    const Calibration calibration = fit_calibration(architecture, parameters, labels, false);
    const auto p = compute_class_probabilities(architecture, calibration, run.test.head_parameters);
    check_tensors_close(run.test.probabilities, p, 1e-4);
}

TEST_CASE_FIXTURE(Experiment, "the conformal calibration set affects only the intervals") {
    for (const char* ensemble_kind : {"ensemble.over=seeds", "ensemble.over=folds"}) {
        load_table({"ensemble.members=2", ensemble_kind, "train.schedule=plateau"}, 300);
        const TrainingResult before = train_model();
        const auto partition = partition_validation_split(before.config, dataset);
        CHECK(partition.conformal_rows.size() == (config.ensemble.has_folds() ? 36 : 18));
        for (const auto row : partition.conformal_rows)
            dataset.labels[row] = 3 - dataset.labels[row];
        const TrainingResult after = train_model();
        check_tensors_close(after.test.probabilities, before.test.probabilities, 0);
        CHECK(after.model.conformal.thresholds[0] > before.model.conformal.thresholds[0]);
    }
}

TEST_CASE_FIXTURE(Experiment, "folds split no group, and the conformal set has a row per group") {
    write_grouped_table(*this, 1, 100);
    load_config("table.json", {"data.group=patient"});
    const auto collect_groups = [&](const std::vector<std::int32_t>& rows) {
        std::set<std::int32_t> groups;
        for (const std::int32_t row : rows) groups.insert(dataset.groups[row]);
        return groups;
    };
    const auto partition = partition_validation_split(resolve_overrides(), dataset);
    CHECK(collect_groups(partition.conformal_rows).size() == partition.conformal_rows.size());
    CHECK(partition.selection_rows.size() + 3 * partition.conformal_rows.size() ==
          dataset.get_split_indices(Split::validation).size());

    const auto folds = resolve_overrides({"ensemble.members=3", "ensemble.over=folds"});
    std::vector<std::int32_t> out_of_fold;
    for (Index member = 0; member < 3; ++member) {
        const Dataset member_dataset =
            make_member_dataset(folds, dataset, partition_validation_split(folds, dataset), member);
        const std::vector<std::int32_t> rows = member_dataset.get_split_indices(Split::validation);
        CHECK(3 * collect_groups(rows).size() == rows.size());
        out_of_fold.append_range(rows);
    }
    std::ranges::sort(out_of_fold);
    CHECK(out_of_fold == dataset.get_split_indices(Split::train));
}

TEST_CASE_FIXTURE(Experiment, "a run's confidence intervals count each group once") {
    constexpr int copies = 9;
    write_grouped_table(*this, copies, 1000);
    load_config("table.json", {"data.group=patient", "data.features=[x,y]"});
    const Metrics test = train_model({"train.epochs=1"}).test.metrics;
    const auto accuracy = std::ranges::find(test.values, "accuracy", &NamedMetric::name);
    const double fraction = accuracy->value.value();
    const double patients = static_cast<double>(test.row_count) / copies;
    const double binomial_width = 2 * 1.96 * std::sqrt(fraction * (1 - fraction) / patients);
    const ConfidenceInterval interval = accuracy->confidence_interval.value();
    CHECK(std::abs((interval.high - interval.low) / binomial_width - 1) < 0.25);
}

}  // namespace
}  // namespace rung::testing
