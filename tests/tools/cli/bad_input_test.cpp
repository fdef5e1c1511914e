// Each input error gives exit status 2 and one message with the file, the location and a hint.
// Also covers special characters in names, and output paths that would overwrite other files.
#include <nlohmann/json.hpp>
#include <thread>

#include "data/autodetect/csv_dialect.h"
#include "data/schema/text.h"
#include "engine/io/safetensors.h"
#include "tests/data/fixtures/fixtures.h"
#include "tests/tools/harness/harness.h"
#include "tools/config/strings.h"

namespace rung::testing {
namespace {

using nlohmann::json;

struct TableFixture : Workspace {
    void check_train_error(const std::string& argument, const StringList& parts) const {
        run_expecting_input_error({"train", "table.json", argument}, parts);
    }
};

TEST_CASE_FIXTURE(TableFixture, "an invalid config is rejected, and creates no run directory") {
    write_table_dataset();
    write_file("broken.json", "{\n  \"data\": {\"path\": \"table.csv\"\n  \"label\": \"grade\"}}");
    write_file("unknown.json", R"({"data": {"path": "table.csv", "lable": "grade"}})");
    write_file("range.json", R"({"data": {"path": "table.csv"}, "train": {"batch_size": 0}})");
    run_expecting_input_error({"train", "absent.json"}, {"absent.json"});
    run_expecting_input_error({"train", "table.csv"}, {"table.csv", "rung init"});
    run_expecting_input_error({"train", "broken.json"}, {"broken.json", "line 3", "commas"});
    run_expecting_input_error({"train", "unknown.json"},
                              {"unknown.json", "data.lable", "Did you mean data.label?"});
    run_expecting_input_error({"train", "range.json"},
                              {"range.json", "train.batch_size", "in [1, ", "got 0"});
    check_train_error("data.path=absent.csv", {"absent.csv", "data.path"});
    check_train_error("model.backbone=resnet18", {"table.json", "table.csv", "Use mlp"});
    check_train_error("model.frozen_stages=2", {"model.weights"});
    check_train_error("train.schedule=milestones", {"train.milestones"});
    check_train_error("data.missing=caf\xe9", {"table.json", "not valid UTF-8"});
    check_train_error("train.precision=bf16", {"bf16", "fp32"});
    run_expecting_input_error({"train", "table.json", "--resume", "--overwrite"}, {"got both"});
    run_expecting_input_error({"train", "table.json", "--out", "table.csv/run"},
                              {"table.csv/run", "--out"});
#ifndef RUNG_CUDA
    check_train_error("train.device=cuda", {"-DRUNG_CUDA=ON"});
#endif
    CHECK_FALSE(has_file("runs/table"));
}

TEST_CASE_FIXTURE(TableFixture, "invalid training data is rejected") {
    write_table_dataset(200, true);
    const StringList lines = read_lines("table.csv");
    check_train_error("data.classes=[1,2,3]", {"table.csv:3:", "'4'", "data.classes"});

    StringList one_class = lines;
    for (std::size_t i = 1; i < lines.size(); ++i) one_class[i].back() = '2';
    write_file("one_class.csv", join_strings(one_class, "\n"));
    check_train_error("data.path=one_class.csv", {"one_class.csv", "class"});

    StringList no_training = lines;
    std::erase_if(no_training, [](const std::string& line) { return contains(line, "train"); });
    write_file("no_training.csv", join_strings(no_training, "\n"));
    check_train_error("data.path=no_training.csv", {"no_training.csv", "train", "data.split"});
    run_expecting_input_error(
        {"train", "table.json", "data.ignore=part", "data.split.validation=0"},
        {"validation", "data.split"});

    // A ZIP local file header without a central directory.
    write_file("truncated.npz",
               std::string("PK\x03\x04\x14\0\0\0\0\0", 10) + std::string(200, 'x'));
    write_file("truncated.json", R"({"data": {"path": "truncated.npz"}})");
    run_expecting_input_error({"train", "truncated.json"}, {"truncated.npz", "again"});
}

TEST_CASE_FIXTURE(
    Workspace, "unreadable images stop training before its first step, unless they are skipped") {
    write_image_dataset();
    write_file("images/0/empty.png", "");
    write_file("images/1/truncated.png", read_file("images/0/picture0.png").substr(0, 60));
    run_expecting_input_error({"train", "images.json"},
                              {"empty.png", "truncated.png", "data.skip_unreadable"});
    CHECK_FALSE(contains(run_rung({"train", "images.json"}).stderr_text, "epoch"));
    run_expecting_success({"train", "images.json", "data.skip_unreadable=true"});
    CHECK(run_and_parse_json({"evaluate", "runs/images", "images"})["count"] == 9);
}

TEST_CASE_FIXTURE(Workspace, "a NaN loss stops the run with a hint") {
    write_table_dataset();
    write_image_dataset();
    for (const char* config : {"table.json", "images.json"}) {
        for (const char* optimizer : {"train.optimizer=adam", "train.optimizer=sgd"}) {
            run_expecting_input_error(
                {"train", config, optimizer, "train.learning_rate=1e30", "--out", "run"},
                {config, "NaN", "epoch 1", "train.learning_rate"});
        }
    }
    CHECK_FALSE(has_file("run"));
}

TEST_CASE_FIXTURE(Workspace, "an invalid model, or data that does not match it, is rejected") {
    write_table_dataset();
    run_expecting_success({"train", "table.json", "--out", "run"});
    const std::string model = read_file("run/model.safetensors");
    for (const std::size_t size : {0uz, 5uz, 100uz, model.size() - 1}) {
        write_file("truncated.safetensors", model.substr(0, size));
        run_expecting_input_error({"predict", "truncated.safetensors", "table.csv"},
                                  {"truncated.safetensors", "again"});
    }
    run_expecting_input_error({"evaluate", "absent", "table.csv"}, {"absent", "model file"});
    run_expecting_input_error({"predict", "run", "absent.csv"}, {"absent.csv"});
    CHECK_FALSE(contains(run_rung({"score", "absent.csv"}).stderr_text, "--classes"));
    run_expecting_input_error({"evaluate", "run", "table.csv", "--split", "tset"},
                              {"tset", "validation"});
    write_file("narrow.csv", "x,colour,grade\n0.5,red,1\n");
    run_expecting_input_error({"predict", "run", "narrow.csv"}, {"narrow.csv", "'y'"});
    run_expecting_input_error({"evaluate", "run", "narrow.csv"}, {"narrow.csv", "'y'"});
    write_file("bad_label.csv", "x,y,colour,grade\n0.5,0.5,red,1\n0.5,0.6,red,7\n");
    run_expecting_input_error({"evaluate", "run", "bad_label.csv"}, {"bad_label.csv:3:", "'7'"});
    run_expecting_input_error({"predict", "run", "table.csv", "--out", "./table.csv"},
                              {"overwrite an input"});
}

TEST_CASE_FIXTURE(Workspace,
                  "a model file with modified metadata or a missing tensor is rejected") {
    write_table_dataset();
    run_expecting_success({"train", "table.json", "--out", "run"});
    const TensorFile original = read_safetensors(*this / "run/model.safetensors");
    const auto check_model_is_rejected = [&](const TensorFile& file, const std::string& part) {
        write_safetensors(*this / "edited.safetensors", file);
        run_expecting_input_error({"predict", "edited.safetensors", "table.csv"},
                                  {"edited.safetensors", part});
    };
    for (const auto& [key, value] : original.metadata) {
        TensorFile file = original;
        file.metadata[key] = "2.5";
        const char* part = key == "rung_format_version" ? "format version" : "corrupt";
        // write_safetensors recomputes the checksum.
        if (key != checksum_key) check_model_is_rejected(file, part);
        file.metadata.erase(key);
        check_model_is_rejected(file, "corrupt");
    }
    check_model_is_rejected({original.tensors, {}}, "not a rung model");
    TensorFile file = original;
    file.metadata["calibration"] = "[1,2,3,4,5,6,7]";
    check_model_is_rejected(file, "calibration has size 7");
    file = original;
    file.tensors.erase("fc1.bias");
    check_model_is_rejected(file, "fc1.bias");
}

TEST_CASE_FIXTURE(Workspace, "a second run cannot lock a run directory that is in use") {
    write_table_dataset();
    const Process first(
        {get_rung_path(), "train", "table.json", "train.epochs=20000", "--threads=1"}, get_path());
    for (int i = 0; i < 6000 && !contains(first.read_stderr(), "epoch"); ++i) {
        std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    run_expecting_input_error({"train", "table.json", "--overwrite"},
                              {"another rung", "runs/table"});
}

// Quotes `text` as in RFC 4180.
std::string quote_csv_cell(const std::string& text) {
    return '"' + replace_all(text, "\"", "\"\"") + '"';
}

void check_no_formula(std::string_view cell) {
    const bool has_formula_prefix = cell.find_first_of("=+-@") == 0;
    CHECK_MESSAGE((!has_formula_prefix || parse_number(cell)), cell);
}

TEST_CASE_FIXTURE(
    Workspace,
    "names with special characters are escaped in CSV and messages, and score parses them") {
    const StringList classes = {"<script>", "=1+1", "a,\"b\"", "\x1b[31mred", "-2", "@sum"};
    const StringList columns = {"=x", "<b>,\"y\"\x1b[2J"};
    const std::string header =
        quote_csv_cell(columns[0]) + ',' + quote_csv_cell(columns[1]) + ",grade";
    write_file("t.csv", make_csv(header, 300, [&](int i) {
                   return format_text("{},{},{}", i % 6 + i % 23 / 7.5, i % 11,
                                      quote_csv_cell(classes[i % 6]));
               }));
    json costs;
    for (int i = 0; i < 36; ++i) costs[i / 6].push_back(std::abs(i / 6 - i % 6));
    const json config = {{"data", {{"path", "t.csv"}, {"label", "grade"}, {"classes", classes}}},
                         {"decisions", {{"costs", costs}, {"widest", 2}}},
                         {"train", {{"epochs", 10}, {"learning_rate", 0.01}}}};
    write_file("t.json", config.dump());
    const StringList predict = {"predict", "run", "t.csv", "--at-least", "--out", "out.csv"};
    for (const StringList& command : std::vector<StringList>{{"check", "t.json"},
                                                             {"train", "t.json", "--out", "run"},
                                                             {"evaluate", "run", "t.csv"},
                                                             predict,
                                                             {"score", "out.csv"}}) {
        const ProcessResult result = run_expecting_success(command);
        CHECK_MESSAGE(!contains(result.stdout_text + result.stderr_text, "\x1b"), command[0]);
    }

    const json scored = run_and_parse_json({"score", "out.csv"});
    const json evaluated = run_and_parse_json({"evaluate", "run", "t.csv", "--split=all"});
    for (const char* key : {"count", "confusion", "per_class", "cuts", "coverage", "referred"})
        CHECK_MESSAGE(scored.at(key) == evaluated.at(key), key);

    const Table table = read_table(*this / "out.csv");
    const json plain = run_and_parse_json({"predict", "run", "t.csv"})["predictions"];
    REQUIRE(table.get_row_count() == 300);
    for (const std::string& name : classes) CHECK((table.find_column("p_" + name)));
    for (Index row = 0; row < table.get_row_count(); ++row) {
        for (Index i = 0; i < table.get_column_count(); ++i)
            check_no_formula(table.get_cell(row, i));
        for (const char* name : {"label", "grade", "low", "high", "decision"})
            CHECK(unescape_csv_cell(table.get_cell(row, *table.find_column(name))) ==
                  plain[row][name].get<std::string>());
    }
    CHECK(table.get_cell(4, *table.find_column("label")) == "-2");

    // The file name, the column name and the cell appear in the column "error" and in the message.
    write_file("=new\x1b[1m.csv", header + "\n1,+cmd\x1b[5m,=stray\n1,2,-2\n");
    const ProcessResult failed =
        run_rung({"predict", "run", "=new\x1b[1m.csv", "--out", "out.csv"});
    CHECK(failed.exit_status == 2);
    CHECK_FALSE(contains(failed.stderr_text, "\x1b"));
    const Table errors = read_table(*this / "out.csv");
    CHECK(errors.get_cell(0, *errors.find_column("label")) == "'=stray");
    CHECK(errors.get_cell(0, *errors.find_column("refer")) == "unreadable");
    CHECK(
        errors.get_cell(0, *errors.find_column("error")).starts_with("'=new\\x1b[1m.csv:2: '+cmd"));
}

TEST_CASE_FIXTURE(Workspace, "--out overwrites no input, model or run result file") {
    write_image_dataset(12);
    run_expecting_success({"train", "images.json", "train.epochs=1", "--out", "run"});
    write_file("other.safetensors", read_file("run/model.safetensors"));
    std::filesystem::create_symlink("run/split.csv", *this / "link.csv");
    StringList files = {"images/0/picture0.png", "other.safetensors", "link.csv"};
    for (const auto& entry : std::filesystem::directory_iterator(*this / "run"))
        files.push_back("run/" + entry.path().filename().string());
    for (const std::string& file : files) {
        const std::string before = read_file(file);
        run_expecting_input_error({"predict", "other.safetensors", "images", "--out", file},
                                  {file});
        run_expecting_input_error(
            {"explain", "other.safetensors", "images", "--row=5", "--out", file}, {file});
        run_expecting_input_error({"export", "run", "--onnx", file}, {file});
        if (file != "run/report.html")
            run_expecting_input_error({"report", "run", "--out", file}, {file});
        CHECK(read_file(file) == before);
    }
    run_expecting_input_error({"export", "other.safetensors", "--half", "other.safetensors"},
                              {"an input"});
    run_expecting_input_error({"export", "other.safetensors", "--half", "run/model.safetensors"},
                              {"result file"});
    for (int attempt = 0; attempt < 2; ++attempt)
        run_expecting_success({"predict", "run", "images", "--out", "run/new.csv"});
    const auto result = run_expecting_success({"predict", "run", "images", "--out=images/new.csv"});
    CHECK_FALSE(contains(result.stderr_text, "Skipped"));
}

}  // namespace
}  // namespace rung::testing
