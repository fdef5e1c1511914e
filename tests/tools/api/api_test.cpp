#include "tools/api/api.h"

#include <doctest/doctest.h>

#include <algorithm>

#include "data/codecs/decode.h"
#include "engine/core/files.h"
#include "tests/tools/harness/harness.h"
#include "tools/evaluation/serialization.h"

namespace rung::testing {
namespace {

struct ApiFixture : Workspace {
    RunResult train_run(const std::string& name, const Config& config, const DataSource& source,
                        ExistingRunPolicy policy = ExistingRunPolicy::fail) {
        TrainingCallback callback;
        CancellationToken cancellation;
        return train_model(config, source, {*this / name, policy}, callback, cancellation);
    }

    Table load_table_columns() const {
        const StringList lines = read_lines("table.csv");
        const StringList names = split_string(lines[0], ',');
        std::vector<StringList> columns(names.size());
        for (std::size_t row = 1; row < lines.size(); ++row) {
            const StringList cells = split_string(lines[row], ',');
            for (std::size_t i = 0; i < cells.size(); ++i) columns[i].push_back(cells[i]);
        }
        return Table::from_columns("memory", names, columns);
    }

    // In the order in which the directory is read.
    ImageArray load_image_array(const Config& config) const {
        const std::vector<std::filesystem::path> files =
            check_data(config, config.data.path).samples->files;
        ImageArray array{"memory", Tensor(DType::u8, {std::ssize(files), 20, 20, 3})};
        for (Index i = 0; i < std::ssize(files); ++i) {
            const Tensor image = decode_image(rung::read_file(files[i])).value();
            std::ranges::copy(image.values<std::uint8_t>(),
                              array.images.slice_rows(i, 1).values<std::uint8_t>().begin());
            array.labels.push_back(files[i].parent_path().filename());
        }
        return array;
    }

    void check_matches_files(const Config& config, const DataSource& memory) {
        const Json metrics = train_run("files", config, config.data.path).metrics;
        CHECK(train_run("memory", config, memory).metrics == metrics);
        CHECK(has_file("memory/report.html"));
        CHECK(
            train_run("memory", config, memory, ExistingRunPolicy::resume).selected_epochs.empty());

        const auto evaluate_run = [&](const char* name, const DataSource& source) {
            const Model model = load_model(*this / name);
            return serialize_metrics(evaluate_model(model, source).metrics, model);
        };
        CHECK(evaluate_run("memory", memory) == evaluate_run("files", config.data.path));
        CHECK(evaluate_run("memory", memory)["nll"] == metrics["test"]["nll"]);

        const Model model = load_model(*this / "memory");
        const auto predict_source = [&](const DataSource& source) {
            std::vector<float> probabilities;
            predict_inputs(model, {source}, {}, [&](const PredictionChunk& chunk) {
                probabilities.append_range(chunk.probabilities.values<float>());
            });
            REQUIRE_FALSE(probabilities.empty());
            return probabilities;
        };
        CHECK(predict_source(memory) == predict_source(config.data.path));
    }
};

// Also checks that the message names no command-line flag.
ErrorCode get_error_code(const std::function<void()>& function) {
    try {
        function();
    } catch (const Error& error) {
        CHECK_MESSAGE(!contains(error.what(), " --"), error.what());
        return error.get_code();
    }
    throw std::logic_error("expected an Error");
}

TEST_CASE_FIXTURE(ApiFixture, "a table in memory gives the config, model and metrics of its file") {
    write_table_dataset();
    const Table table = load_table_columns();
    check_matches_files(read_config(*this / "table.json"), table);
    CHECK((read_file("memory/model.safetensors") == read_file("files/model.safetensors")));
    Config inferred = infer_config(*this / "table.csv");
    inferred.data.path.clear();
    CHECK(serialize_config(infer_config(table)) == serialize_config(inferred));
    CHECK(check_data(inferred, table).errors.empty());
}

TEST_CASE_FIXTURE(ApiFixture, "images in memory give the model and metrics of their files") {
    write_image_dataset();
    const Config config = read_config(*this / "images.json");
    check_matches_files(config, load_image_array(config));
    // A fingerprint hashes a file's bytes or an array's pixels, so only the fingerprints differ.
    Model model = load_model(*this / "memory");
    model.fingerprints = load_model(*this / "files").fingerprints;
    save_model(*this / "model.safetensors", model);
    CHECK((read_file("model.safetensors") == read_file("files/model.safetensors")));
}

TEST_CASE_FIXTURE(ApiFixture, "a cancelled run releases its lock and resumes to the same model") {
    struct CancellingCallback : TrainingCallback {
        CancellationToken cancellation;
        void on_epoch_end(const EpochRecord&) override { cancellation.is_requested = true; }
    } callback;
    write_table_dataset();
    const Config config = read_config(*this / "table.json");
    const Table table = load_table_columns();
    CHECK(get_error_code([&] {
              train_model(config, table, {*this / "run"}, callback, callback.cancellation);
          }) == ErrorCode::cancelled);
    CHECK(has_file("run/checkpoint.safetensors"));
    CHECK_FALSE(has_file("run/metrics.json"));
    CHECK(train_run("run", config, table, ExistingRunPolicy::resume).metrics ==
          train_run("reference", config, table).metrics);
    CHECK((read_file("run/model.safetensors") == read_file("reference/model.safetensors")));
}

TEST_CASE_FIXTURE(ApiFixture, "each error has the code of its cause") {
    using enum ErrorCode;
    write_table_dataset();
    const Config config = read_config(*this / "table.json");
    const Table table = load_table_columns();
    const Table narrow = Table::from_columns("narrow", {"x", "grade"}, {{"0.5"}, {"1"}});
    train_run("run", config, table);
    Model model = load_model(*this / "run");
    const Config resnet_config = apply_overrides(config, {"model.backbone=resnet18"});
    CHECK(get_error_code([&] { train_run("run", config, table); }) == invalid_argument);
    CHECK(get_error_code([&] { train_run("new", resnet_config, table); }) == invalid_config);
    CHECK(get_error_code([&] { train_run("new", config, *this / "no.csv"); }) == invalid_config);
    CHECK(get_error_code([&] { evaluate_model(model, narrow); }) == invalid_data);
    CHECK(get_error_code([&] { evaluate_model(model, table, {{}, "tset"}); }) == invalid_argument);
    CHECK(get_error_code([&] { apply_decision_overrides({2.0}, model); }) == invalid_argument);
    CHECK(get_error_code([&] { load_model(*this / "table.csv"); }) == invalid_model);
    CHECK(check_data(resnet_config, table).errors.at(0).code == invalid_config);
}

}  // namespace
}  // namespace rung::testing
