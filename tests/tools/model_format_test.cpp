// Model files of every released format version load and reproduce their predictions. The files in
// tests/fixtures/formats are never regenerated; a new version adds a directory.
#include <doctest/doctest.h>

#include <cmath>

#include "engine/backends/reference/reference_backend.h"
#include "engine/core/files.h"
#include "tests/tools/harness/harness.h"
#include "tools/inference/predictor.h"

namespace rung::testing {
namespace {

void check_predictions(const std::filesystem::path& stem, const std::string& input) {
    const Workspace workspace;
    std::filesystem::copy(stem.parent_path() / input, workspace / input);
    const ProcessResult result =
        workspace.run_expecting_success({"predict", stem.string() + ".safetensors", input});
    const StringList actual = split_string(result.stdout_text, '\n');
    const StringList expected = split_string(read_file(stem.string() + ".expected.csv"), '\n');
    const StringList columns = split_string(expected.at(0), ',');
    REQUIRE(actual.size() == expected.size());
    REQUIRE(actual[0] == expected[0]);
    for (std::size_t row = 1; row < expected.size(); ++row) {
        const StringList actual_cells = split_string(actual[row], ',');
        const StringList expected_cells = split_string(expected[row], ',');
        REQUIRE(actual_cells.size() == expected_cells.size());
        for (std::size_t i = 0; i < expected_cells.size(); ++i) {
            INFO(stem.string(), ", row ", row, ", ", columns.at(i));
            if (columns.at(i) == "expected" || columns.at(i).starts_with("p_")) {
                CHECK(std::abs(std::stod(actual_cells[i]) - std::stod(expected_cells[i])) < 1e-4);
            } else {
                CHECK(actual_cells[i] == expected_cells[i]);
            }
        }
    }
}

TEST_CASE("stored models of each format version reproduce their predictions") {
    for (int version = 1; version <= model_format_version; ++version) {
        const auto directory = get_source_path("tests/fixtures/formats") / std::to_string(version);
        check_predictions(directory / "table", "rows.csv");
        check_predictions(directory / "images", "leaf.png");
    }
}

TEST_CASE("predict_batch returns a prediction or the error of each row") {
    const Model model = load_model(get_source_path("tests/fixtures/formats/1/table.safetensors"));
    const auto backend = make_reference_backend();
    Predictor predictor(model, *backend, DType::f32, 1);
    const InputBatch batch{model.preprocessing.get_input().allocate_inputs(3),
                           {{0, {.code = ErrorCode::invalid_data}}}};
    std::vector<PredictionResult> results(2);
    const BatchOutputs outputs = predictor.predict_batch(batch, results);
    REQUIRE((!results[0] && results[1]));
    CHECK(results[0].error().code == ErrorCode::invalid_data);
    CHECK(results[1]->expected_class == make_prediction(model, outputs, 1).expected_class);
}

TEST_CASE("NaN weights with a valid checksum give an error instead of a prediction") {
    const Workspace workspace;
    const std::filesystem::path directory = get_source_path("tests/fixtures/formats/1");
    Model model = load_model(directory / "table.safetensors");
    for (auto& [name, tensor] : model.weights) std::ranges::fill(tensor.values<float>(), NAN);
    save_model(workspace / "nan.safetensors", model);
    workspace.run_expecting_input_error({"predict", "nan.safetensors", directory / "rows.csv"},
                                        {"nan.safetensors", "corrupt"});
}

}  // namespace
}  // namespace rung::testing
