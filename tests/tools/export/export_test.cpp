// Exported models are parsed and run in float32, and must match the output of `rung predict`.
// against_runtimes.py makes the same comparison with ONNX runtimes.
#include <doctest/doctest.h>

#include <array>
#include <nlohmann/json.hpp>

#include "data/codecs/decode.h"
#include "engine/core/error.h"
#include "engine/core/files.h"
#include "engine/io/onnx.h"
#include "engine/io/onnx_math.h"
#include "models/heads/head.h"
#include "tests/tools/export/runner/onnx_runner.h"
#include "tests/tools/harness/harness.h"
#include "tools/inference/model_file.h"

namespace rung::testing {
namespace {

using Json = nlohmann::json;
constexpr double tolerance = 1e-4;

// Returns NaN if any value is NaN.
double compute_max_error(const std::vector<double>& a, const std::vector<double>& b) {
    REQUIRE(a.size() == b.size());
    double max_error = 0;
    for (std::size_t i = 0; i < a.size() && !std::isnan(max_error); ++i) {
        max_error = std::max(std::abs(a[i] - b[i]), max_error);
    }
    return max_error;
}

struct ExportFixture : Workspace {
    std::vector<double> run_predict(const std::string& model, StringList inputs) const {
        inputs.insert(inputs.begin(), {"predict", model, "--json"});
        const Json result = run_rung(inputs).parse_json();
        const StringList classes = load_model(*this / model).preprocessing.label_encoder.classes;
        std::vector<double> probabilities;
        for (const Json& row : result.at("predictions")) {
            for (const std::string& name : classes) probabilities.push_back(row.at("p_" + name));
        }
        return probabilities;
    }

    OnnxRunner export_new_model(StringList arguments) const {
        arguments.insert(arguments.begin(), {"train", "--out", "run", "--overwrite"});
        run_expecting_success(arguments);
        run_expecting_success({"export", "run", "--onnx", "model.onnx"});
        return OnnxRunner(read_file("model.onnx"));
    }

    void check_against_cli(const Array& actual, const StringList& inputs) const {
        CHECK(compute_max_error(actual.values, run_predict("run", inputs)) < tolerance);
    }

    void check_images(const StringList& arguments) const {
        const OnnxRunner onnx = export_new_model(arguments);
        const auto transform = *load_model(*this / "run").preprocessing.find_image_transform();
        const StringList files = {"images/0/picture0.png", "images/1/picture1.png",
                                  "images/2/picture2.png"};
        std::vector<double> planes;
        for (const std::string& file : files) {
            const auto pixels =
                transform.prepare_image(decode_image(read_file(file)).value()).pixels;
            for (Index channel = 0; channel < 3; ++channel) {
                for (Index i = channel; i < pixels.get_element_count(); i += 3)
                    planes.push_back(pixels.elements()[i] / 255);
            }
        }
        const auto [width, height] = transform.stored_size;
        CHECK(onnx.input_name == "images");
        CHECK(onnx.input_row_shape == Dimensions{3, height, width});
        check_against_cli(onnx.run_model(planes), files);
    }

    void check_rows(const StringList& arguments) const {
        write_file("new.csv",
                   "x,y,colour\n0.1,0.2,red\n0.5,,blue\n0.9,0.8,green\n0.4,0.7,\n3,-1,red\n");
        // The model's columns are sorted by name: colour, x, y.
        const Array p = export_new_model(arguments).run_model(
            {1, 0.1, 0.2, 0, 0.5, NAN, -1, 0.9, 0.8, NAN, 0.4, 0.7, 1, 3, -1});
        CHECK(p.shape == Dimensions{5, 4});
        check_against_cli(p, {"new.csv"});
    }
};

// Runs only the head, with the parameterization of its paper.
std::vector<double> run_head_in_float32(const Json& example) {
    const ConfiguredHead configured({example.at("head")}, example.at("classes"));
    const Index count = std::ssize(example.at("parameters"));
    Graph graph;
    const Value parameters =
        graph.input("parameters", {DType::f64, {onnx::dynamic_batch_size, count}});
    const Value log_p = configured.compute_log_probabilities(
        configured.head.from_paper_parameters ? configured.head.from_paper_parameters(parameters)
                                              : parameters);
    onnx::ModelBuilder builder;
    const onnx::ValueInfo input = builder.add_input("parameters", onnx::float32, {count});
    builder.add_output("log_p",
                       onnx::translate_graph(builder, graph, {{"parameters", input}}, {log_p})[0],
                       {configured.setting.classes});
    return OnnxRunner(builder.serialize_model({})).run_model(example.at("parameters")).values;
}

}  // namespace

TEST_CASE_FIXTURE(ExportFixture, "the ONNX model matches predict for every calibrated head") {
    write_table_dataset();
    // Missing cells make the model use indicator features.
    write_file("table.csv", read_file("table.csv") + "0.3,,,2\n0.4,,,2\n0.6,,,3\n0.7,,,3\n");
    StringList heads = {R"({"name":"cumulative","link":"probit"})",
                        R"({"name":"poisson","tau":0.5})",
                        R"({"name":"cumulative","link":"cloglog"})"};
    for (const ComponentSchema& head : get_head_schemas()) heads.push_back(head.name);
    for (const std::string& head : heads) {
        CAPTURE(head);
        check_rows({"table.json", "model.head=" + head, "data.balance=weights"});
    }
}

TEST_CASE_FIXTURE(ExportFixture, "the ONNX model matches predict for each backbone and size") {
    write_image_dataset();
    check_images({"images.json", "data.size=[40,36]", "data.augment.crop=0.8"});
    check_images({"images.json", "model.backbone=beckham", "model.head=binomial"});
    check_images({"images.json", "model.backbone=resnet50", "model.width=2"});
}

TEST_CASE_FIXTURE(ExportFixture, "the ONNX graph includes ensemble members and flip TTA") {
    write_table_dataset();
    check_rows({"table.json", "ensemble.members=3"});
    write_image_dataset();
    check_images({"images.json", "ensemble.members=2", "model.flips=vertical"});
    check_images({"images.json", "model.flips=both", "data.augment.crop=0.8"});
}

TEST_CASE_FIXTURE(ExportFixture, "the metadata lists the schema; large offsets select float64") {
    std::string table = "time,grade\n";
    std::vector<double> times;
    for (int i = 0; i < 120; ++i) {
        times.push_back(1.7e9 + i);
        table +=
            format_text("{},{}\n", 1'700'000'000 + i, std::array{"low", "mid", "high"}[i / 40]);
    }
    write_file("times.csv", table);
    write_file("times.json", R"({"data": {"path": "times.csv", "label": "grade",
                                  "features": ["time"], "classes": ["low", "mid", "high"]}})");
    const OnnxRunner onnx = export_new_model({"times.json", "train.epochs=20"});
    CHECK(onnx.input_is_float64);
    CHECK(onnx.output_name == "probabilities");
    check_against_cli(onnx.run_model(times), {"times.csv"});
    const Json preprocessing = Json::parse(onnx.metadata.at("preprocessing"));
    CHECK(preprocessing.at("scale").at("classes") == Json{"low", "mid", "high"});
    CHECK(preprocessing.at("columns").at(0).at("name") == "time");
    CHECK_FALSE(onnx.metadata.contains("fingerprints"));
}

TEST_CASE("log probabilities stay accurate in float32 at extreme head parameters") {
    for (const Json& example :
         Json::parse(read_file(get_source_path("tests/fixtures/heads.json")))) {
        const std::vector<double> expected = example.at("log_probabilities");
        std::vector<double> errors = run_head_in_float32(example);
        for (std::size_t i = 0; i < expected.size(); ++i) {
            errors.at(i) = (errors[i] - expected[i]) / (1 + std::abs(expected[i]));
        }
        INFO(example.at("head"), example.at("classes"), example.at("parameters"));
        CHECK(compute_max_error(errors, std::vector<double>(expected.size())) < tolerance);
    }
}

TEST_CASE("enforce_unimodality takes the cumulative minimum outward from each row's mode") {
    onnx::ModelBuilder builder;
    builder.add_output(
        "unimodal", onnx::enforce_unimodality(builder.add_input("p", onnx::float32, {6}), 6), {6});
    const Array result = OnnxRunner(builder.serialize_model({}))
                             .run_model({.5, .25, 1, .125, .75, .5,  //
                                         .75, .5, .25, .5, .75, 1});
    CHECK(result.values == std::vector{.25, .25, 1., .125, .125, .125, .25, .25, .25, .5, .75, 1.});
}

TEST_CASE("translate_graph rejects a reduction over the batch axis") {
    Graph graph;
    const Value total = sum(graph.input("x", {DType::f32, {onnx::dynamic_batch_size, 2}}), 0);
    onnx::ModelBuilder builder;
    const onnx::ValueInfo x = builder.add_input("x", onnx::float32, {2});
    CHECK_THROWS_AS(onnx::translate_graph(builder, graph, {{"x", x}}, {total}), Error);
}

TEST_CASE_FIXTURE(ExportFixture, "export --half halves the file size, with an error below 1e-2") {
    write_image_dataset();
    run_expecting_success({"train", "images.json", "model.width=16", "--out", "run"});
    run_expecting_success({"export", "run", "--half", "half.safetensors"});
    CHECK(read_file("half.safetensors").size() < 0.52 * read_file("run/model.safetensors").size());
    const double max_error = compute_max_error(run_predict("run", {"images"}),
                                               run_predict("half.safetensors", {"images"}));
    CHECK(max_error > 0);
    CHECK(max_error < 1e-2);
    run_expecting_input_error({"export", "run", "--half", "run/model.safetensors"},
                              {"result file of the run"});
    run_expecting_input_error({"export", "run"}, {"--onnx"});
}

}  // namespace rung::testing
