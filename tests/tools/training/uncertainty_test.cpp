// Intervals, decisions and referrals, through the command line.
#include <doctest/doctest.h>

#include <nlohmann/json.hpp>

#include "engine/core/error.h"
#include "engine/core/files.h"
#include "engine/core/random.h"
#include "tests/tools/harness/harness.h"
#include "tools/config/strings.h"
#include "tools/inference/ood_detector.h"

namespace rung::testing {
namespace {

using nlohmann::json;

json run_predict(const Workspace& workspace, StringList arguments) {
    arguments.insert(arguments.begin(), {"predict", "run"});
    return workspace.run_and_parse_json(arguments)["predictions"];
}

double compute_referral_rate(const json& rows, const std::string& reason) {
    const auto has_reason = [&](const json& row) { return row["refer"] == reason; };
    return double(std::ranges::count_if(rows, has_reason)) / double(rows.size());
}

// Trains into the directory "run", and returns the metrics of the test split.
json run_train(const Workspace& workspace, StringList arguments) {
    arguments.insert(arguments.begin(), {"train", "--out=run", "--overwrite"});
    return workspace.run_and_parse_json(arguments)["test"];
}

Index count_ood_rows(const Model& model, const OodInputs& inputs) {
    const Tensor scores = compute_ood_scores(model, inputs);
    return std::ranges::count_if(scores.values<float>(), [](float x) { return x > 1; });
}

int parse_grade(const json& cell) { return std::stoi(cell.get<std::string>()); }

TEST_CASE_FIXTURE(Workspace, "intervals contain the grade, follow the coverage, and round-trip") {
    write_table_dataset(2000);
    const json test = run_train(*this, {"table.json", "train.epochs=3", "decisions.widest=1"});
    CHECK(test["intervals"]["set_aside"] == 120);
    CHECK(test["coverage"] > 0.82);
    CHECK(test["mae"] > test["error_bars"]["mae"][0]);
    CHECK(test["error_bars"]["mae"][1] < test["constant"]["mae"]);
    const json scored = run_and_parse_json({"score", "run/predictions.csv"});
    for (const char* key : {"coverage", "width", "cuts", "constant"})
        CHECK(scored[key] == test[key]);

    const json narrow = run_predict(*this, {"table.csv"});
    const json wide = run_predict(*this, {"table.csv", "--coverage", "0.98"});
    for (std::size_t i = 0; i < narrow.size(); ++i) {
        const int bounds[] = {parse_grade(wide[i]["low"]), parse_grade(narrow[i]["low"]),
                              parse_grade(narrow[i]["grade"]), parse_grade(narrow[i]["high"]),
                              parse_grade(wide[i]["high"])};
        REQUIRE(std::ranges::is_sorted(bounds));
        if (narrow[i]["refer"] == "unfamiliar") continue;
        REQUIRE((narrow[i]["refer"] == "wide_interval") == (bounds[1] < bounds[3]));
    }
    const json evaluated = run_and_parse_json({"evaluate", "run", "table.csv", "--coverage=0.98"});
    CHECK(evaluated["width"] > test["width"]);
    const StringList retrain = {"table.json", "train.epochs=3", "intervals.coverage=0.98"};
    CHECK(run_train(*this, retrain)["width"] == evaluated["width"]);
}

TEST_CASE_FIXTURE(Workspace, "too few calibration rows widen the intervals, with a warning") {
    write_table_dataset(200);
    const ProcessResult trained =
        run_rung({"train", "table.json", "intervals.coverage=0.95", "--out", "run", "--json"});
    CHECK(trained.parse_json()["test"]["width"] == 4);
    const std::string warning = "95% needs 19 validation samples for conformal calibration. Got 11";
    CHECK(contains(trained.stderr_text, warning));
    for (const char* command : {"evaluate", "predict"})
        CHECK(contains(run_expecting_success({command, "run", "table.csv"}).stderr_text, warning));
    const StringList lower = {"predict", "run", "table.csv", "--coverage", "0.9"};
    CHECK_FALSE(contains(run_expecting_success(lower).stderr_text, "conformal"));
    const StringList per_class = {"predict", "run", "table.csv", "--per-class"};
    CHECK(contains(run_expecting_success(per_class).stderr_text, "per class"));
}

TEST_CASE_FIXTURE(Workspace, "decisions minimize the cost, and at_least sums the upper tail") {
    write_table_dataset(1000);
    const std::string costs = "[[0,1,2,3],[9,0,1,2],[18,9,0,1],[27,18,9,0]]";
    const json test = run_train(*this, {"table.json", "decisions.costs=" + costs});
    CHECK(test["cost"] < test["cost_of_grade"]);
    for (const json& row : run_predict(*this, {"table.csv", "--at-least"})) {
        REQUIRE(parse_grade(row["decision"]) >= parse_grade(row["grade"]));
        REQUIRE(row["at_least_3"].get<double>() ==
                doctest::Approx(row["p_3"].get<double>() + row["p_4"].get<double>()));
    }
    const std::string zero_one_costs = "[[0,1,1,1],[1,0,1,1],[1,1,0,1],[1,1,1,0]]";
    for (const json& row : run_predict(*this, {"table.csv", "--costs", zero_one_costs})) {
        REQUIRE(row["decision"] == row["grade"]);
    }
    const std::pair<StringList, StringList> errors[] = {
        {{"predict", "run", "table.csv", "--costs", "[[0,1],[1,0]]"}, {"--costs", "4 x 4"}},
        {{"predict", "run", "table.csv", "--costs", "high"}, {"--costs", "JSON matrix"}},
        {{"train", "table.json", "decisions.costs=[[0,1],[1,0]]"}, {"decisions.costs"}},
        {{"train", "table.json", "model.flips=both"}, {"model.flips", "images"}},
        {{"train", "table.json", "ensemble.over=folds"}, {"ensemble.members"}}};
    for (const auto& [arguments, parts] : errors) run_expecting_input_error(arguments, parts);
}

TEST_CASE_FIXTURE(Workspace, "bimodal labels produce a warning with a runnable command") {
    write_table_dataset(2000);
    const ProcessResult unimodal = run_rung({"train", "table.json", "train.keep=last", "--json"});
    CHECK(unimodal.parse_json()["validation"]["one_peak_suits"] == true);
    CHECK_FALSE(contains(unimodal.stderr_text, "rung compare"));

    Random random(4);
    std::string table = "x,stars\n";
    for (int row = 0; row < 2000; ++row) {
        const double x = random.uniform();
        const int extreme = random.uniform() < 0.25 + x / 2 ? 5 : 1;
        table += format_text("{:.4f},{}\n", x,
                             random.next_index(5) == 0 ? 2 + random.next_index(3) : extreme);
    }
    write_file("stars.csv", table);
    write_file("it's $tars.json", R"({"data": {"path": "stars.csv", "label": "stars"}})");
    const ProcessResult bimodal =
        run_rung({"train", "it's $tars.json", "train.epochs=3", "model.hidden=[8]", "--json"});
    CHECK(bimodal.parse_json()["validation"]["one_peak_suits"] == false);
    const std::size_t start = bimodal.stderr_text.find("rung compare");
    REQUIRE(start != std::string::npos);
    const std::string arguments = split_string(bimodal.stderr_text.substr(start + 4), '\n')[0];
    const std::string command = quote_shell_argument(get_rung_path()) + arguments + " --seeds 1";
    const ProcessResult compared = Process({"/bin/sh", "-c", command}, get_path()).wait_for_exit();
    CHECK_MESSAGE(compared.exit_status == 0, compared.stderr_text);
    CHECK(contains(compared.stdout_text, "cumulative"));
}

TEST_CASE_FIXTURE(Workspace, "only rows with a wrong unit or a new category are OOD") {
    const std::string config = get_source_path("examples/abalone.json");
    CHECK(run_train(*this, {config, "train.epochs=2"})["unfamiliar"] <= 0.03);
    const StringList lines = read_lines(get_source_path("examples/abalone/abalone.csv"));
    const auto measure_ood_rate = [&](int first, int last, double factor,
                                      const std::string& sex = "") {
        std::string table = lines[0] + '\n';
        for (std::size_t i = 1; i < lines.size(); i += 10) {
            StringList cells = split_string(lines[i], ',');
            for (int c = first; c <= last; ++c)
                cells[c] = format_text("{}", std::stod(cells[c]) * factor);
            if (!sex.empty()) cells[0] = sex;
            table += join_strings(cells, ",") + '\n';
        }
        write_file("changed.csv", table);
        return compute_referral_rate(run_predict(*this, {"changed.csv"}), "unfamiliar");
    };
    CHECK(measure_ood_rate(1, 7, 1) <= 0.03);
    CHECK(measure_ood_rate(1, 7, 200) >= 0.95);
    CHECK(measure_ood_rate(1, 3, 1 / 25.4) >= 0.95);
    CHECK(measure_ood_rate(4, 7, 1e-3) >= 0.95);
    CHECK(measure_ood_rate(1, 1, 2.54) >= 0.95);
    CHECK(measure_ood_rate(1, 1, 1, "unheard of") >= 0.95);
}

TEST_CASE("a few outliers in the training data do not mask similar OOD images") {
    constexpr Index images = 1000, channels = 8;
    Random random(6);
    const auto make_features = [&](Index outlier_count) {
        Tensor features(DType::f32, {images, channels});
        for (Index i = 0; i < features.get_element_count(); ++i) {
            const double offset = i < outlier_count * channels && i % channels == 0 ? 1 : 0;
            features.elements().set(i, 1 + offset + 0.05 * random.next_normal());
        }
        return features;
    };
    const PreparedInputs black{Tensor(DType::u8, {images, 4, 4, 1}), std::vector<float>(images, 1)};
    const std::vector<std::int32_t> rows = make_row_indices(images);
    Model model;
    model.ood_detector = fit_ood_detector(model, {black, rows, make_features(15)});
    CHECK(count_ood_rows(model, {black, rows, make_features(0)}) <= 30);
    CHECK(count_ood_rows(model, {black, rows, make_features(images)}) == images);
}

TEST_CASE("inverted and blank images are OOD by layout, and an exposure change is not") {
    constexpr Index images = 400, size = 12;
    Random random(7);
    const std::vector<float> gains(images, 1);
    const auto generate_images = [&](double offset, double factor) {
        const PreparedInputs inputs{Tensor(DType::u8, {images, size, size, 1}), gains};
        for (Index i = 0; i < inputs.values.get_element_count(); ++i) {
            const bool is_middle = i % size >= size / 4 && i % size < size * 3 / 4;
            const auto level = static_cast<double>((is_middle ? 140 : 75) + random.next_index(40));
            inputs.values.elements().set(i, offset + factor * level);
        }
        return inputs;
    };
    const Tensor features(DType::f32, {images, 2});
    const std::vector<std::int32_t> rows = make_row_indices(images);
    Model model;
    model.ood_detector = fit_ood_detector(model, {generate_images(0, 1), rows, features});
    const auto count_ood_images = [&](double offset, double factor) {
        return count_ood_rows(model, {generate_images(offset, factor), rows, features});
    };
    for (const double factor : {1.0, 1.3}) CHECK(count_ood_images(0, factor) <= images * 3 / 100);
    CHECK(count_ood_images(255, -1) == images);

    const PreparedInputs dark = generate_images(0, 0.03);
    const PreparedInputs rgb{Tensor(DType::u8, {images, size, size, 3}), gains};
    for (Index i = 0; i < images; ++i) {
        store_image(dark.values.slice_rows(i, 1).reshape({size, size, 1}), rgb.values, i);
    }
    CHECK(std::ranges::equal(compute_ood_scores(model, {dark, rows, features}).values<float>(),
                             compute_ood_scores(model, {rgb, rows, features}).values<float>()));

    // The bright stripe is at a random column, so the mean layout is uniform.
    const PreparedInputs striped = generate_images(0, 0.2);
    for (Index image = 0; image < images; ++image) {
        const Index column = random.next_index(size);
        for (Index y = 0; y < size; ++y)
            striped.values.elements().set((image * size + y) * size + column, 255);
    }
    model.ood_detector = fit_ood_detector(model, {striped, rows, features});
    for (const double level : {0, 128, 255}) CHECK(count_ood_images(level, 0) == images);
}

TEST_CASE_FIXTURE(Workspace, "a model file with a flipped bit or a newer version is rejected") {
    write_table_dataset();
    run_expecting_success({"train", "table.json", "--out", "run"});
    const Tensor bytes = map_file(get_path() / "run/model.safetensors").clone();
    for (Index i = 0; i < bytes.get_element_count(); ++i) {
        const auto bit = static_cast<std::byte>(1 << i % 8);
        bytes.data()[i] ^= bit;
        try {
            load_model(bytes, "model");
            FAIL_CHECK("accepted a flipped bit at offset " << i);
        } catch (const Error& error) {
            REQUIRE(error.is_user_error());
        }
        bytes.data()[i] ^= bit;
    }
    CHECK(load_model(bytes, "model").weights.size() == 6);

    std::string file = read_file("run/model.safetensors");
    file.back() ^= 1;
    write_file("flipped.safetensors", file);
    run_expecting_input_error({"predict", "flipped.safetensors", "table.csv"},
                              {"flipped.safetensors", "checksum"});
    const std::string version = R"("rung_format_version":")";
    file[file.find(version) + version.size()] = '7';
    write_file("newer.safetensors", file);
    run_expecting_input_error({"inspect", "newer.safetensors"},
                              {"newer.safetensors", "version '7'", "newer rung"});
}

}  // namespace
}  // namespace rung::testing
