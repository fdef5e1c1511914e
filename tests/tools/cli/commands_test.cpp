// End-to-end tests of train, evaluate, predict, inspect and bench.
#include <doctest/doctest.h>

#include <nlohmann/json.hpp>

#include "engine/core/format.h"
#include "tests/tools/harness/harness.h"
#include "tools/config/strings.h"

namespace rung::testing {
namespace {

using nlohmann::json;

json drop_run_only_keys(json metrics) {
    metrics.erase("kept_apart");
    metrics.erase("one_peak_suits");
    return metrics;
}

StringList predict_lines(const Workspace& workspace, const std::string& input) {
    return split_string(workspace.run_expecting_success({"predict", "run", input}).stdout_text,
                        '\n');
}

// Returns each config's name and data path.
std::map<std::string, std::string> write_table_and_image_datasets(const Workspace& workspace) {
    workspace.write_table_dataset();
    workspace.write_image_dataset();
    return {{"table", "table.csv"}, {"images", "images"}};
}

TEST_CASE("the model file is identical for any thread count and working directory") {
    const Workspace workspace;
    const Workspace other_workspace;
    write_table_and_image_datasets(other_workspace);
    for (const auto& [name, data_path] : write_table_and_image_datasets(workspace)) {
        const auto train_model_bytes = [&](const Workspace& directory, const std::string& threads,
                                           const char* seed) {
            directory.run_expecting_success(
                {"train", name + ".json", seed, "--threads", threads, "--overwrite"});
            return directory.read_file("runs/" + name + "/model.safetensors");
        };
        const std::string first = train_model_bytes(workspace, "1", "train.seed=0");
        CHECK((train_model_bytes(workspace, "2", "train.seed=0") == first));
        CHECK((train_model_bytes(other_workspace, "5", "train.seed=0") == first));
        CHECK((train_model_bytes(workspace, "1", "train.seed=1") != first));
    }
}

TEST_CASE_FIXTURE(Workspace,
                  "a fold ensemble with SWA and flip TTA is identical for any thread count") {
    write_image_dataset();
    json test;
    const auto train_model_bytes = [&](const char* threads) {
        test = run_and_parse_json({"train", "images.json", "ensemble.members=2",
                                   "ensemble.over=folds", "train.keep=average",
                                   "model.flips=horizontal", threads, "--overwrite"})["test"];
        return read_file("runs/images/model.safetensors");
    };
    CHECK((train_model_bytes("--threads=1") == train_model_bytes("--threads=3")));
    CHECK(run_and_parse_json({"evaluate", "runs/images", "images"}) == drop_run_only_keys(test));
}

TEST_CASE_FIXTURE(Workspace, "a run directory reproduces its metrics, predictions and model") {
    for (const auto& [name, data_path] : write_table_and_image_datasets(*this)) {
        const json metrics =
            run_and_parse_json({"train", name + ".json", "--out", "run", "--overwrite"});
        CHECK(json::parse(read_file("run/metrics.json")) == metrics);
        CHECK(metrics["test"]["unimodal"] == 1);
        CHECK(run_and_parse_json({"evaluate", "run", data_path}) ==
              drop_run_only_keys(metrics["test"]));
        CHECK(run_and_parse_json(
                  {"evaluate", "run/model.safetensors", data_path, "--split=validation"}) ==
              drop_run_only_keys(metrics["validation"]));

        const StringList predicted = predict_lines(*this, data_path);
        const StringList saved = read_lines("run/predictions.csv");
        CHECK(saved.size() == 1 + metrics["test"]["count"].get<std::size_t>());
        CHECK(saved[0] == predicted[0]);
        for (std::size_t i = 1; i < saved.size(); ++i) {
            const StringList saved_cells = split_string(saved[i], ',');
            const std::string prefix =
                saved_cells[0] + ',' + saved_cells[1] + ',' + saved_cells[2] + ',';
            const auto match = std::ranges::find_if(
                predicted, [&](const auto& line) { return line.starts_with(prefix); });
            REQUIRE_MESSAGE((match != predicted.end()), saved[i]);
            CHECK(std::stod(split_string(*match, ',')[3]) ==
                  doctest::Approx(std::stod(saved_cells[3])));
        }

        run_expecting_success({"train", "run/config.json", "--out", "again", "--overwrite"});
        CHECK((read_file("again/model.safetensors") == read_file("run/model.safetensors")));
        CHECK(read_file("again/config.json") == read_file("run/config.json"));
    }
}

TEST_CASE_FIXTURE(Workspace, "the model does not depend on the test split's labels or inputs") {
    write_table_dataset(200, true);
    const json before = run_and_parse_json({"train", "table.json", "--out", "before"});
    StringList lines = read_lines("table.csv");
    for (std::size_t i = 5; i < lines.size(); i += 5) {
        lines[i] = std::to_string(i) + ",-3,green,test," + (lines[i].back() == '1' ? "4" : "1");
    }
    write_file("table.csv", join_strings(lines, "\n"));
    const json after = run_and_parse_json({"train", "table.json", "--out", "after"});
    CHECK(after["test"]["mae"] != before["test"]["mae"]);
    CHECK((read_file("after/model.safetensors") == read_file("before/model.safetensors")));
}

TEST_CASE_FIXTURE(Workspace,
                  "evaluate excludes training and validation samples from the test metrics") {
    write_table_dataset(300);
    const StringList longer = read_lines("table.csv");
    write_table_dataset(200);
    const json test = run_and_parse_json({"train", "table.json", "--out", "run"})["test"];

    StringList sorted = longer;
    std::sort(sorted.begin() + 1, sorted.end());
    write_file("sorted.csv", join_strings(sorted, "\n"));
    const ProcessResult extended = run_rung({"evaluate", "run", "sorted.csv", "--json"});
    CHECK(extended.parse_json()["count"] == 100 + test["count"].get<int>());
    CHECK(contains(extended.stderr_text,
                   "excluded " + std::to_string(200 - test["count"].get<int>())));
    const json only_test = run_and_parse_json({"evaluate", "run", "sorted.csv", "--split", "test"});
    CHECK(only_test["confusion"] == test["confusion"]);
    CHECK(run_and_parse_json({"evaluate", "run", "sorted.csv", "--split", "all"})["count"] == 300);

    // Outside its run directory, a model detects its training data by the stored fingerprints.
    run_expecting_success({"train", "table.json", "train.seed=1", "--out", "other"});
    write_file("other/copy.safetensors", read_file("run/model.safetensors"));
    run_expecting_input_error({"evaluate", "other/copy.safetensors", "sorted.csv"},
                              {"sorted.csv", "split.csv"});
    write_file("new.csv",
               longer[0] + '\n' + join_strings({longer.begin() + 201, longer.end()}, "\n"));
    CHECK(run_and_parse_json({"evaluate", "other/copy.safetensors", "new.csv"})["count"] == 100);
}

TEST_CASE_FIXTURE(Workspace, "evaluate excludes new samples of a training group") {
    write_table_dataset(200, true);
    StringList lines = read_lines("table.csv");
    for (std::size_t i = 0; i < lines.size(); ++i)
        lines[i] += i ? ",p" + std::to_string(i) : ",patient";
    write_file("table.csv", join_strings(lines, "\n"));
    run_expecting_success({"train", "table.json", "data.group=patient", "--out", "run"});
    lines.insert(lines.begin() + 1, {"0.5,0.5,red,test,2,p1", "0.6,0.5,red,test,2,new"});
    write_file("more.csv", join_strings(lines, "\n"));
    CHECK(run_and_parse_json({"evaluate", "run", "more.csv"})["count"] == 41);
}

TEST_CASE_FIXTURE(Workspace,
                  "an existing run is replaced only with --overwrite, and --resume is idempotent") {
    write_table_dataset();
    const json first = run_and_parse_json({"train", "table.json", "--resume"});
    const std::string history = read_file("runs/table/history.csv");
    CHECK(split_string(history, '\n').size() == 11);

    run_expecting_input_error({"train", "table.json"}, {"runs/table", "--overwrite", "--resume"});
    run_expecting_input_error({"train", "table.json", "--resume", "train.epochs=3"},
                              {"train.epochs is 3, but the stored run has 10"});
    run_expecting_input_error({"train", "table.json", "--overwrite", "train.learning_rate=1e30"},
                              {"diverged"});
    CHECK(run_and_parse_json({"train", "table.json", "--resume"}) == first);
    CHECK(read_file("runs/table/history.csv") == history);

    std::filesystem::remove(*this / "runs/table/metrics.json");
    CHECK(run_and_parse_json({"train", "table.json", "--resume"}) == first);
    CHECK(has_file("runs/table/metrics.json"));

    write_file("mine/predictions.csv", "not from a run");
    run_expecting_input_error({"train", "table.json", "--resume", "--out", "mine"},
                              {"predictions.csv"});

    write_table_dataset(210);
    run_expecting_input_error({"train", "table.json", "--resume"}, {"table.csv has changed"});
    CHECK(run_and_parse_json({"train", "table.json", "--overwrite"}) != first);
}

TEST_CASE_FIXTURE(Workspace,
                  "predict writes one row per input, and an unreadable input fails only its row") {
    write_image_dataset();
    run_expecting_success({"train", "images.json", "--out", "run"});
    write_file("=broken.png", read_file("images/0/picture0.png").substr(0, 60));
    const StringList inputs = {"predict", "run", "images/2/picture2.png", "=broken.png",
                               "images/0/picture0.png"};
    const ProcessResult result = run_rung(inputs);
    CHECK(result.exit_status == 2);
    CHECK(contains(result.stderr_text, "=broken.png"));
    const StringList lines = split_string(result.stdout_text, '\n');
    REQUIRE(lines.size() == 4);
    CHECK(lines[0] == "input,grade,expected,low,high,p_0,p_1,p_2,refer,error");
    CHECK(lines[1].starts_with("images/2/picture2.png,"));
    CHECK(lines[1].ends_with(","));
    CHECK(lines[2].starts_with("'=broken.png,,,,,,,,unreadable,"));
    CHECK(lines[3].starts_with("images/0/picture0.png,"));

    StringList to_file = inputs;
    to_file.insert(to_file.end(), {"--out", "grades.csv"});
    CHECK(run_rung(to_file).stdout_text.empty());
    CHECK(read_file("grades.csv") == result.stdout_text);

    const json row = run_and_parse_json({"predict", "run", inputs[2]})["predictions"][0];
    CHECK(row["grade"] == split_string(lines[1], ',')[1]);
    CHECK(row["p_0"].get<double>() + row["p_1"].get<double>() + row["p_2"].get<double>() ==
          doctest::Approx(1));
}

TEST_CASE_FIXTURE(Workspace, "predict streams a table that is longer than a chunk, in order") {
    write_table_dataset();
    run_expecting_success({"train", "table.json", "--out", "run"});
    const StringList short_output = predict_lines(*this, "table.csv");
    const StringList table = read_lines("table.csv");
    std::string long_table = table[0] + '\n';
    for (int i = 0; i < 20000; ++i) long_table += table[1 + i % 200] + '\n';
    write_file("many.csv", long_table);
    const StringList lines = predict_lines(*this, "many.csv");
    REQUIRE(lines.size() == 20001);
    for (int i = 0; i < 20000; i += 97) {
        const StringList cells = split_string(lines[1 + i], ',');
        CHECK(cells[0] == std::to_string(1 + i));
        CHECK(std::stod(cells[3]) ==
              doctest::Approx(std::stod(split_string(short_output[1 + i % 200], ',')[3])));
    }
}

TEST_CASE_FIXTURE(
    Workspace,
    "predict streams a directory in order, when only its last images have valid labels") {
    write_image_dataset(12);
    run_expecting_success(
        {"train", "images.json", "train.epochs=1", "data.size=8", "--out", "run"});
    const std::string image = read_file("images/0/picture0.png");
    const auto format_name = [](int i) {
        return format_text("new/{}/{:04}.png", i < 1100 ? "0x" : "2", i);
    };
    for (int i = 0; i < 1110; ++i) write_file(format_name(i), image);
    const StringList lines = predict_lines(*this, "new");
    REQUIRE(lines.size() == 1111);
    for (int i = 0; i < 1110; ++i)
        CHECK(lines[1 + i].starts_with(format_name(i) + (i < 1100 ? ",0x," : ",2,")));
}

TEST_CASE_FIXTURE(Workspace, "inspect counts the parameters and multiplies") {
    write_table_dataset();
    run_expecting_success({"train", "table.json", "--out", "run"});
    const json model = run_and_parse_json({"inspect", "run"});
    CHECK(model["classes"] == json{"1", "2", "3", "4"});
    CHECK(model["multiplies"] == 4 * 16 + 16 * 2);
    CHECK(model["parameters"] == 4 * 16 + 16 + 16 * 2 + 2);
    CHECK(contains(run_expecting_success({"inspect", "run"}).stdout_text, "backbone: mlp"));
}

TEST_CASE_FIXTURE(Workspace,
                  "bench prints the keys of torch_step.py, and a profile that names each kernel") {
    const json step =
        run_and_parse_json({"bench", "--model=mlp", "--batch=64", "--seconds=0", "--profile"});
    for (const char* key : {"model", "size", "batch", "precision", "infer", "mode", "torch",
                            "step_ms", "samples_per_second", "peak_rss_mib"}) {
        CHECK_MESSAGE(step.contains(key), key);
    }
    CHECK(step["samples_per_second"].get<double>() ==
          doctest::Approx(64e3 / step["step_ms"].get<double>()).epsilon(0.01));
    double total_percent = 0;
    for (const json& op : step["profile"]["ops"]) {
        total_percent += op["% of step"].get<double>();
        CHECK_FALSE(op.at("kernel").get<std::string>().empty());
    }
    CHECK(total_percent == doctest::Approx(100).epsilon(0.03));
    CHECK(run_rung({"bench", "--model=mlp", "--infer", "--seconds=0"}).parse_json()["infer"] ==
          true);
}

TEST_CASE_FIXTURE(Workspace, "help has examples, and usage errors refer to it") {
    CHECK(contains(run_expecting_success({"--help"}).stdout_text, "evaluate"));
    CHECK(contains(run_expecting_success({"help", "predict"}).stdout_text, "Examples:"));
    CHECK(contains(run_expecting_success({"keys", "epochs"}).stdout_text, "train.epochs"));
    run_expecting_input_error({"trian"}, {"Did you mean train?"});
    run_expecting_input_error({"train"}, {"CONFIG", "rung train --help"});
    run_expecting_input_error({"bench", "--batch", "0"}, {"--batch"});
}

TEST_CASE_FIXTURE(Workspace,
                  "examples/abalone.json trains unmodified and meets its metric bounds") {
    const json test =
        run_and_parse_json({"train", get_source_path("examples/abalone.json")})["test"];
    // Each bound is the target mean, relaxed by three standard deviations of a single split.
    CHECK(test["mae"] <= 1.08);
    CHECK(test["qwk"] >= 0.73);
    CHECK(test["nll"] <= 1.8);
    CHECK(test["unimodal"] == 1);
}

}  // namespace
}  // namespace rung::testing
