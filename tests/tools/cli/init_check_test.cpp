// End-to-end tests of init and check, followed by training.
#include <nlohmann/json.hpp>

#include "data/autodetect/csv_dialect.h"
#include "data/codecs/decode.h"
#include "engine/core/files.h"
#include "tests/data/fixtures/fixtures.h"
#include "tests/tools/harness/harness.h"

using namespace rung;
using namespace rung::testing;
using nlohmann::json;

namespace {

constexpr const char* split_names[] = {"train", "val", "test"};

struct InitFixture : Workspace {
    // Writes the config outside the data directory, and returns it.
    json run_init(StringList arguments) const {
        arguments.insert(arguments.begin(), "init");
        const ProcessResult result = run_expecting_success(arguments);
        write_file("elsewhere/job.json", result.stdout_text);
        return result.parse_json();
    }

    json train_one_epoch() const {
        return run_and_parse_json({"train", "elsewhere/job.json", "train.epochs=1", "data.size=16",
                                   "model.width=4", "model.weights=null", "--out", "run"});
    }

    void write_image(const std::string& name, int seed) const {
        write_file(name, encode_png(make_noise_image(seed)));
    }

    // Writes `count` images numbered from `first`, and returns a CSV table that lists them.
    std::string write_image_list(const std::string& header, int first, int count,
                                 const TextGenerator& format_cells) const {
        return make_csv(header, count, [&](int row) {
            const int i = first + row;
            write_image(format_text("set/scans/s{}.png", i), i);
            return format_text("s{}{}", i, format_cells(i));
        });
    }

    json train_table(const json& data) const {
        write_file("job.json", json{{"data", data}}.dump());
        return run_and_parse_json({"train", "job.json", "--out", "run", "--overwrite"});
    }
};

double compute_constant_baseline_mae(const json& metrics) {
    const json& classes = metrics["per_class"];
    double min_mae = HUGE_VAL;
    for (int prediction = 0; prediction < std::ssize(classes); ++prediction) {
        double sum = 0;
        for (int label = 0; label < std::ssize(classes); ++label)
            sum += std::abs(label - prediction) * classes[label]["count"].get<double>();
        min_mae = std::min(min_mae, sum / metrics["count"].get<double>());
    }
    return min_mae;
}

}  // namespace

TEST_CASE_FIXTURE(
    InitFixture, "init detects a directory's table and its image, label, group and split columns") {
    write_file("set/sheet.csv",
               write_image_list("Photo;KL grade;Patient;Eye;Set", 0, 60, [](int i) {
                   return format_text(";{};p{};{};{}", i % 3, i / 2, "LR"[i % 2],
                                      split_names[(i >= 40) + (i >= 50)]);
               }));
    const json config = run_init({"set"});
    const json& data = config["data"];
    CHECK(data["path"] == (*this / "set/sheet.csv").string());
    CHECK(StringList{data["image"], data["label"], data["group"], data["split"]} ==
          StringList{"Photo", "KL grade", "Patient", "Set"});
    CHECK(config["model"]["weights"] == "hf:timm/resnet18.tv_in1k");
    CHECK(data.at("augment") == json{{"flip_horizontal", true}, {"rotate", 5}, {"shift", 0.03}});
    CHECK(train_one_epoch()["test"]["count"] == 10);
    CHECK(run_init({"set", "model.backbone=resnet50"})["model"]["weights"] ==
          "hf:timm/resnet50.a1_in1k");
    CHECK(!run_init({"set", "model.weights=null"})["model"].contains("weights"));
}

TEST_CASE_FIXTURE(InitFixture, "init uses separate split tables, except an unlabelled test table") {
    const auto format_label = [](int i) { return format_text(",{}", i % 3); };
    write_file("set/train.csv", write_image_list("id_code,diagnosis", 0, 40, format_label));
    write_file("set/valid.csv", write_image_list("id_code,diagnosis", 40, 9, format_label));
    write_file("set/test.csv", write_image_list("id_code", 50, 9, [](int) { return ""; }));
    const json data = run_init({"set"})["data"];
    CHECK(data["validation_path"] == (*this / "set/valid.csv").string());
    CHECK(!data.contains("test_path"));
    CHECK(train_one_epoch()["validation"]["count"] == 9);
}

TEST_CASE_FIXTURE(InitFixture,
                  "init sorts numbered class names, and requires data.classes for other names") {
    for (int i = 0; i < 30; ++i) {
        write_image(format_text("numbered/grade_{}/{}.png", 8 + i % 3, i), i);
        write_image(format_text("words/{}/{}.png", StringList{"none", "mild", "severe"}[i % 3], i),
                    i);
    }
    CHECK(run_init({"numbered"})["data"]["classes"] == json{"grade_8", "grade_9", "grade_10"});
    run_expecting_input_error({"init", "words"}, {"'mild'", "data.classes"});
    CHECK(run_init({"words", "data.classes=[none,mild,severe]"})["data"]["classes"][2] == "severe");
}

TEST_CASE_FIXTURE(InitFixture,
                  "init detects a missing header, and names the key that it cannot infer") {
    const auto format_row = [](int i) {
        return format_text("{},{},{}", make_random_feature(i), i % 2, i % 3);
    };
    write_file("bare.data", make_csv("", 60, format_row));
    const json data = run_init({"bare.data"})["data"];
    CHECK(data["header"] == false);
    CHECK(data["label"] == "3");
    CHECK(run_and_parse_json({"train", "elsewhere/job.json", "train.epochs=1"})["test"]["count"] ==
          12);
    write_file("trailing.data", make_csv("", 60, [&](int i) { return format_row(i) + ","; }));
    CHECK(run_init({"trailing.data"})["data"]["label"] == "3");
    write_file("two.csv", make_csv("x,first grade,second grade", 60, format_row));
    run_expecting_input_error({"init", "two.csv"}, {"data.label", "'first grade', 'second grade'"});
    run_expecting_input_error({"init", "missing.csv"}, {"missing.csv"});
}

TEST_CASE_FIXTURE(InitFixture, "check reports all errors, and exits with status 2") {
    write_file("set/list.csv", write_image_list("image,grade,patient,split", 0, 40, [](int i) {
                   return format_text(",{},p{},{}", i % 2, i / 2,
                                      split_names[(i >= 21) + (i >= 30)]);
               }));
    write_file("set/scans/s3.png", "no image");
    write_image("set/scans/s5.png", 4);
    write_file("set/scans/s6.png", encode_png(make_noise_image(6, 10)));
    write_file("job.json", R"({"data": {"path": "set/list.csv", "label": "grade", "size": 16}})");

    const ProcessResult result = run_rung({"check", "job.json", "--json"});
    CHECK(result.exit_status == 2);
    const json report = json::parse(result.stdout_text);
    CHECK(report["faults"].size() == 2);
    CHECK(contains(result.stderr_text, "'p10'"));
    CHECK(report["unreadable"][0]["input"] == "s3");
    CHECK(report["counts"]["test"] == json{5, 5});
    CHECK(report["sizes"] == json{{{"width", 8}, {"height", 8}, {"count", 38}},
                                  {{"width", 10}, {"height", 10}, {"count", 1}}});
    CHECK(report["duplicates"][0]["conflicting"] == true);

    const StringList corrected = {"check", "job.json", "data.group=null",
                                  "data.skip_unreadable=true"};
    CHECK(contains(run_expecting_success(corrected).stdout_text,
                   "conflicting labels:\n  s4 (0, train) = s5 (1, train)"));
    for (const char* setting : {"model.backbone=mlp", "model.weights=absent.safetensors"}) {
        StringList invalid = corrected;
        invalid.emplace_back(setting);
        CHECK(run_rung(invalid).exit_status == 2);
    }
    CHECK(!has_file("runs"));
}

TEST_CASE_FIXTURE(InitFixture,
                  "check --sheet renders the network input, and overwrites no input file") {
    for (int i = 0; i < 20; ++i) {
        const auto get_pixel_value = [&](Index x, Index y, Index) {
            return x >= 48 && y >= 27 ? 4095 : 1000 * (i % 2) + i;
        };
        write_file(format_text("set/{}/{}.png", i % 2, i),
                   encode_png(make_image(DType::u16, {36, 64, 1}, get_pixel_value)));
    }
    write_file("job.json", R"({"data": {"path": "set", "size": 16}})");
    run_expecting_success({"check", "job.json", "--sheet", "sheet.png"});
    const Tensor sheet = decode_image(read_file("sheet.png")).value();
    CHECK(get_pixel(sheet, 4 + 2, 4 + 2) <= 1);
    CHECK(get_pixel(sheet, 4 + 15, 4 + 15) == 255);
    CHECK(std::abs(get_pixel(sheet, 4 + 2, 24 + 2) - 63) <= 1);

    const std::string input = read_file("set/0/0.png");
    CHECK(run_rung({"check", "job.json", "--sheet", "set/0/0.png"}).exit_status == 2);
    CHECK(read_file("set/0/0.png") == input);
}

TEST_CASE_FIXTURE(InitFixture,
                  "predict on image files matches the predictions from the training cache") {
    for (int i = 0; i < 40; ++i) {
        const Tensor gray = make_noise_image(i, 20 + i);
        const Tensor gray16 =
            make_image(DType::u16, gray.get_shape(),
                       [&](Index x, Index y, Index) { return 16 * get_pixel(gray, x, y); });
        write_file(format_text("set/{}/{}.jpg", i % 3, i),
                   i % 2 == 0 ? encode_png(gray16) : encode_jpeg(gray, i % 8 + 1));
    }
    write_file(
        "job.json",
        R"({"data": {"path": "set", "size": [24, 16], "region": [0, 0.1, 1, 1], "augment": {"crop": 0.8}},
                          "model": {"width": 4}, "train": {"epochs": 1}})");
    run_expecting_success({"train", "job.json", "--out", "run"});
    const Table trained = read_table(*this / "run/predictions.csv");
    StringList command = {"predict", "run", "--out", "again.csv"};
    for (Index row = 0; row < trained.get_row_count(); ++row)
        command.emplace_back(trained.get_cell(row, 0));
    run_expecting_success(command);
    const Table predicted = read_table(*this / "again.csv");
    REQUIRE(predicted.get_row_count() >= 8);
    for (Index row = 0; row < predicted.get_row_count(); ++row)
        CHECK(predicted.get_cell(row, *predicted.find_column("p_1")) ==
              trained.get_cell(row, *trained.find_column("p_1")));
}

TEST_CASE_FIXTURE(InitFixture, "the default config beats the constant baseline on real tables" *
                                   doctest::test_suite("real data")) {
    const json tables[] = {
        {{"path", get_dataset_path("winequality-red.csv")}, {"label", "quality"}},
        {{"path", get_dataset_path("car.data")},
         {"header", false},
         {"label", 7},
         {"classes", {"unacc", "acc", "good", "vgood"}}},
        {{"path", get_dataset_path("auto_imports.csv")}, {"header", false}, {"label", 1}}};
    for (const json& data : tables) {
        const json metrics = train_table(data)["test"];
        CAPTURE(data.dump());
        CHECK(metrics["mae"].get<double>() < compute_constant_baseline_mae(metrics));
        if (contains(data["path"], "car.data")) CHECK(metrics["qwk"] >= 0.9);
    }
}

TEST_CASE_FIXTURE(InitFixture, "the red wine metrics are identical for every CSV dialect" *
                                   doctest::test_suite("real data")) {
    const std::string wine = rung::read_file(get_dataset_path("winequality-red.csv"));
    const std::string commas = replace_all(wine, ";", ",");
    const std::string header = wine.substr(0, wine.find('\n') + 1);
    const std::string body = wine.substr(header.size());
    write_file("job.json", R"({"data": {"path": "wine.csv", "label": "quality"}})");
    const auto train_on_text = [&](const std::string& text) {
        write_file("wine.csv", text);
        return run_and_parse_json({"train", "job.json", "train.epochs=3", "--overwrite"}).dump();
    };
    const std::string expected = train_on_text(wine);
    const std::map<std::string, std::string> variants = {
        {"commas", commas},
        {"tabs", replace_all(wine, ";", "\t")},
        {"decimal commas", replace_all(wine, ".", ",")},
        {"BOM and CRLF", "\ufeff" + replace_all(wine, "\n", "\r\n")},
        {"quoted cells",
         header + '"' +
             replace_all(replace_all(trim_whitespace(body), ";", "\";\""), "\n", "\"\n\"") + '"'},
        {"a title", "Red wines, 2009\n\n" + commas},
        {"empty rows", replace_all(wine, "8\n", "8\n\n;;;;;;;;;;;\n")},
        {"header case and spaces",
         replace_all(replace_all(header, "quality", " QUALITY "), "\"f", "\" F") + body},
        {"5, 5.0 and a space",
         replace_all(replace_all(wine, ".4;5\n", ".4;5.0\n"), ".8;5\n", ".8; 5\n")},
        {"labels as floats", header + replace_all(body, "\n", ".0\n")}};
    for (const auto& [dialect, text] : variants) {
        CAPTURE(dialect);
        CHECK(text != wine);
        CHECK(train_on_text(text) == expected);
    }
}

TEST_CASE_FIXTURE(InitFixture,
                  "a highest class that occurs only in the test split must be in data.classes") {
    write_file("t.csv", make_csv("x,part,grade", 60, [](int i) {
                   return format_text("{},{},{}", make_random_feature(i), i < 45 ? "train" : "test",
                                      i == 59 ? 4 : i % 3 + 1);
               }));
    write_file("job.json", R"({"data": {"path": "t.csv", "label": "grade"}})");
    run_expecting_input_error({"train", "job.json"}, {"t.csv:61:", "data.classes=[1,2,3,4]"});
    CHECK(run_init({"t.csv"})["data"]["classes"].size() == 4);
}

TEST_CASE_FIXTURE(InitFixture,
                  "init descends into a single subdirectory, and accepts non-UTF-8 file names") {
    for (int i = 0; i < 30; ++i)
        write_image(format_text("zip/photos/{}/caf\xe9{}.png", i % 3, i), i);
    CHECK(run_init({"zip"})["data"]["path"] == (*this / "zip/photos").string());
    const json count = train_one_epoch()["test"]["count"];
    CHECK(run_and_parse_json({"evaluate", "run", "zip/photos"})["count"] == count);
    CHECK(run_and_parse_json({"score", "run/predictions.csv"})["count"] == count);
}

TEST_CASE_FIXTURE(
    InitFixture,
    "evaluate matches group names case-insensitively, and warns of undetectable leakage") {
    const auto make_visit_table = [](const char* prefix, int column) {
        return make_csv("patient,x,grade", 90, [=](int i) {
            return format_text("{}{},{},{}", prefix, i / 3, make_random_feature(i) + 100 * column,
                               i % 3);
        });
    };
    write_file("t.csv", make_visit_table("P", 0));
    const int count = train_table({{"path", "t.csv"}, {"label", "grade"}})["test"]["count"];
    const std::string later = make_visit_table("p", 1);
    write_file("later.csv", later);
    write_file("both.csv", make_visit_table("P", 0) + later.substr(later.find('\n') + 1));
    CHECK(run_and_parse_json({"evaluate", "run", "both.csv"})["count"] == 2 * count);
    CHECK(contains(run_expecting_success({"evaluate", "run", "later.csv"}).stderr_text,
                   format_text("Warning: {} of them", 90 - count)));
    write_file("model.safetensors", read_file("run/model.safetensors"));
    const auto standalone = run_expecting_success({"evaluate", "model.safetensors", "later.csv"});
    CHECK(contains(standalone.stderr_text, "undetected"));
}

TEST_CASE_FIXTURE(InitFixture,
                  "the confidence interval on a large table matches the binomial standard error") {
    write_table_dataset();
    run_expecting_success({"train", "table.json", "train.epochs=1", "--out", "run"});
    constexpr int rows = 80'000;
    write_file("long.csv", make_csv("x,y,colour,grade", rows, [](int i) {
                   return format_text("{},{},red,{}", 1000 + i, make_random_feature(i), i % 4 + 1);
               }));
    const json metrics = run_and_parse_json({"evaluate", "run", "long.csv"});
    const double accuracy = metrics["accuracy"];
    const std::vector<double> interval = metrics["error_bars"]["accuracy"];
    const double width = 2 * 1.96 * std::sqrt(accuracy * (1 - accuracy) / rows);
    CHECK(std::abs((interval[1] - interval[0]) / width - 1) < 0.25);
    CHECK((interval[0] < accuracy && accuracy < interval[1]));
}
