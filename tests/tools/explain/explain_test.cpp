// rung explain MODEL INPUT
#include <doctest/doctest.h>

#include <nlohmann/json.hpp>

#include "data/codecs/decode.h"
#include "data/dataset/input_reader.h"
#include "engine/core/format.h"
#include "engine/core/random.h"
#include "models/heads/head.h"
#include "tests/tools/harness/harness.h"
#include "tools/config/device.h"
#include "tools/explain/saliency_map.h"
#include "tools/report/image_rendering.h"

namespace rung::testing {
namespace {

using nlohmann::json;

TEST_CASE_FIXTURE(Workspace, "explain matches predict for every head") {
    write_table_dataset(400);
    for (const ComponentSchema& head : get_head_schemas()) {
        INFO(head.name);
        run_expecting_success({"train", "table.json", "--out", "run", "--overwrite",
                               "model.head=" + head.name, "train.epochs=3", "ensemble.members=2",
                               "--threads", "1"});
        const json explanation =
            run_rung({"explain", "run", "table.csv", "--row", "7", "--json"}).parse_json();
        const json prediction =
            run_rung({"predict", "run", "table.csv", "--json"}).parse_json()["predictions"][6];
        for (const char* key : {"input", "label", "grade", "low", "high", "refer"})
            CHECK(explanation[key] == prediction[key]);
        const double p = prediction["p_" + explanation["label"].get<std::string>()];
        CHECK(explanation["nll"].get<double>() == doctest::Approx(-std::log(p)).epsilon(1e-4));
    }
}

TEST_CASE_FIXTURE(Workspace, "a column's effect equals the change in predict when it is ablated") {
    write_table_dataset(400);
    run_expecting_success({"train", "table.json", "--out", "run"});
    // A missing number is imputed with the training mean.
    write_file("rows.csv", "x,y,colour\n0.95,0.3,red\n,0.3,red\n0.95,0.3,blue\n95000,0.3,red\n");
    const json rows =
        run_rung({"predict", "run", "rows.csv", "--json"}).parse_json()["predictions"];
    const auto get_expected_class = [&](int row) { return rows[row]["expected"].get<double>(); };
    const json explanation = run_rung({"explain", "run", "rows.csv", "--json"}).parse_json();
    const json& effects = explanation["effects"];
    CHECK(effects[0]["column"] == "x");
    CHECK(effects[0]["value"] == "0.95");
    CHECK(effects[0]["effect"].get<double>() ==
          doctest::Approx(get_expected_class(0) - get_expected_class(1)));
    CHECK(effects[1]["effect"] < 0);
    CHECK(effects[2]["value"] == "red");
    CHECK(effects[2]["effect"].get<double>() ==
          doctest::Approx((get_expected_class(0) - get_expected_class(2)) / 2));
    CHECK(!explanation.contains("ot"));

    // Evaluating the head alone on the calibrated parameters gives the same loss.
    const json labeled =
        run_rung({"explain", "run", "rows.csv", "--label", "2", "--json"}).parse_json();
    const json evaluation =
        run_rung({"explain", "--head=normal", "--classes=4", "--label=1", "--json",
                  format_text("--parameters={},{}", explanation["calibrated"][0].dump(),
                              explanation["calibrated"][1].dump())})
            .parse_json();
    CHECK(labeled["ot"].get<double>() == doctest::Approx(evaluation["ot"].get<double>()));

    CHECK(run_expecting_success({"explain", "run", "rows.csv"}).stderr_text.contains("--row"));
    CHECK(contains(run_expecting_success({"explain", "run", "rows.csv", "--row", "4"}).stdout_text,
                   "out of distribution"));
    run_expecting_input_error({"explain", "run", "rows.csv", "--row", "5"},
                              {"rows.csv", "4 inputs"});
    run_expecting_input_error({"explain", "run", "rows.csv", "--label", "9"}, {"--label", "'4'"});
    run_expecting_input_error({"explain", "run"}, {"MODEL and INPUT"});
    run_expecting_input_error({"explain", "run", "rows.csv", "--head", "normal"}, {"either"});
    write_file("bad.csv", "x,y,colour\nwide,0.3,red\n");
    run_expecting_input_error({"explain", "run", "bad.csv"}, {"bad.csv", "wide"});
}

constexpr Index width = 48, height = 32, patch = 10;

bool is_in_patch(Index x, Index y) { return x >= 0 && x < patch && y >= 0 && y < patch; }

// Noise with one patch, whose brightness determines the label. The file name holds its corner.
void write_patches(const Workspace& workspace, const std::string& directory, int count,
                   Random random) {
    for (int i = 0; i < count; ++i) {
        const Index left = random.next_index(width - patch + 1);
        const Index top = random.next_index(height - patch + 1);
        const Tensor image(DType::u8, {height, width, 1});
        for (Index index = 0; index < height * width; ++index) {
            const bool is_patch = is_in_patch(index % width - left, index / width - top);
            image.elements().set(index, is_patch ? 135 + 60 * (i % 3) : random.next_index(60));
        }
        workspace.write_file(format_text("{}/{}/{}-{}-{}.png", directory, i % 3, left, top, i),
                             encode_png(image));
    }
}

double compute_patch_hit_rate(const Model& model, const std::filesystem::path& directory) {
    const auto backend = make_backend({}, {});
    InputReader reader(model.preprocessing, {directory}, false, 1);
    double hits = 0, count = 0;
    while (const auto chunk = reader.read_chunk(64)) {
        for (std::int32_t row = 0; row < std::ssize(chunk->rows); ++row, ++count) {
            const StringList corner =
                split_string(std::filesystem::path(chunk->rows[row].name).stem(), '-');
            const SaliencyMap map = compute_saliency_map(model, *backend, chunk->inputs, row, 0);
            hits +=
                is_in_patch(map.peak_x - std::stoi(corner[0]), map.peak_y - std::stoi(corner[1]));
        }
    }
    return hits / count;
}

TEST_CASE_FIXTURE(Workspace, "the saliency peak is on the patch that determines the label") {
    write_patches(*this, "train", 300, Random(1));
    write_patches(*this, "new", 45, Random(2));
    write_file("job.json", R"({"data": {"path": "train", "size": [48, 32], "group": null,
                                   "augment": {"flip_horizontal": true, "flip_vertical": true}},
                          "model": {"width": 8, "flips": "both"}, "ensemble": {"members": 2},
                          "train": {"epochs": 5, "batch_size": 16, "learning_rate": 0.003}})");
    run_expecting_success({"train", "job.json", "--out", "run", "--threads", "1"});
    const double hit_rate =
        compute_patch_hit_rate(load_model(get_path() / "run"), get_path() / "new");
    MESSAGE("fraction of saliency peaks inside the patch: ", hit_rate);
    CHECK(hit_rate >= 0.9);

    const json explanation = run_rung({"explain", "run", "new/2", "--json"}).parse_json();
    CHECK(explanation["heat_map"]["peak"] == 1);
    const Tensor overlay = decode_image(read_file(explanation["heat_map"]["file"])).value();
    CHECK(overlay.get_shape() == Shape{6 * height, 12 * width, 3});
    CHECK(contains(run_expecting_success({"explain", "run", "new/2", "--stage", "2"}).stdout_text,
                   "6 x 4 cells"));
    const std::string image = explanation["input"];
    run_expecting_input_error({"explain", "run", image, "--out", image}, {"overwrite"});
}

TEST_CASE_FIXTURE(Workspace, "explain supports bottleneck and beckham backbones") {
    write_image_dataset(30);
    for (const std::string backbone : {"resnet50", "beckham"}) {
        run_expecting_success({"train", "images.json", "--out", backbone,
                               "model.backbone=" + backbone, "train.epochs=1", "--threads", "1"});
        for (const std::string stage : {"0", "4"}) {
            const std::string out = backbone + stage + ".png";
            run_expecting_success(
                {"explain", backbone, "images/1/picture1.png", "--out", out, "--stage", stage});
            CHECK(has_file(out));
        }
    }
}

}  // namespace
}  // namespace rung::testing
