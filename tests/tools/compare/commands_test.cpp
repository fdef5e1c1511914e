// End-to-end tests of compare, score and explain.
#include <doctest/doctest.h>

#include <nlohmann/json.hpp>

#include "engine/core/files.h"
#include "tests/tools/harness/harness.h"

using namespace rung;
using namespace rung::testing;
using nlohmann::json;

TEST_CASE_FIXTURE(Workspace, "compare prints the table, and saves it as CSV and JSON") {
    write_table_dataset();
    const StringList arguments = {"compare",        "table.json", "--methods",
                                  "proposed,coral", "--seeds",    "2"};
    const std::string text = run_expecting_success(arguments).stdout_text;
    for (const char* part :
         {"over 2 trials", "spearman", "Difference from proposed", "coral on mlp; binary"}) {
        CHECK_MESSAGE(text.contains(part), text);
    }
    const StringList lines = split_string(read_file("runs/table-compare/comparison.csv"), '\n');
    CHECK(lines[2].starts_with("coral,"));

    const json saved = json::parse(read_file("runs/table-compare/comparison.json"));
    const json single_run =
        run_rung({"train", "table.json", "loss=ot", "train.seed=1", "--json"}).parse_json();
    CHECK(saved["methods"]["proposed"]["nll"]["values"][1] == single_run["test"]["nll"]);
    CHECK((read_file("runs/table/model.safetensors") ==
           read_file("runs/table-compare/proposed/seed1/model.safetensors")));

    StringList on_validation = arguments;
    on_validation.insert(on_validation.end(), {"--split", "validation", "--json"});
    CHECK(run_rung(on_validation).parse_json()["methods"]["proposed"]["nll"]["values"][1] ==
          single_run["validation"]["nll"]);
}

TEST_CASE_FIXTURE(Workspace, "compare accepts images, and rejects invalid arguments") {
    write_image_dataset();
    const json result =
        run_rung({"compare", "images.json", "model.backbone=beckham", "train.epochs=1",
                  "--methods=binomial_emd", "--seeds=1", "--json"})
            .parse_json();
    CHECK(result["methods"]["binomial_emd"]["unimodal"]["mean"] == 1);
    CHECK(result["methods"]["binomial_emd"]["unimodal"]["std"].is_null());

    run_expecting_input_error({"compare", "images.json"}, {"--methods"});
    run_expecting_input_error({"compare", "images.json", "--methods=pom"}, {"pom", "cumulative"});
    run_expecting_input_error({"compare", "images.json", "--methods=sord", "loss=emd"},
                              {"no effect"});
    run_expecting_input_error({"compare", "images.json", "--methods=sord", "--figures=rmse"},
                              {"rmse", "top_2"});
}

TEST_CASE_FIXTURE(Workspace, "score reproduces the metrics of train and evaluate") {
    write_table_dataset();
    for (const char* setting : {"train.seed=0", "data.bins=[2,4]"}) {
        CAPTURE(setting);
        json test = run_rung({"train", "table.json", setting, "--overwrite", "--json"})
                        .parse_json()["test"];
        // A predictions table stores neither the split description nor the target coverage.
        test.erase("kept_apart");
        test.erase("intervals");
        CHECK(run_rung({"score", "runs/table/predictions.csv", "--json"}).parse_json() == test);

        run_expecting_success({"predict", "runs/table", "table.csv", "--out", "all.csv"});
        json all =
            run_rung({"evaluate", "runs/table", "table.csv", "--split=all", "--json"}).parse_json();
        all.erase("intervals");
        CHECK(run_rung({"score", "all.csv", "--json"}).parse_json() == all);
        std::filesystem::remove(get_path() / "all.csv");
    }
}

TEST_CASE_FIXTURE(Workspace, "explain --head matches the reference values in heads.json") {
    const json row = json::parse(rung::read_file(get_source_path("tests/fixtures/heads.json")))[1];
    const ProcessResult result = run_rung({"explain", "--head", "normal", "--classes", "2",
                                           "--parameters=-1,0.25", "--label", "1", "--json"});
    const json actual = result.parse_json().flatten(), expected = row.flatten();
    REQUIRE(actual.size() == expected.size());
    for (const auto& [key, value] : expected.items()) {
        if (value.is_string()) continue;
        CHECK(actual.at(key).get<double>() == doctest::Approx(value.get<double>()));
    }

    const auto make_arguments = [](const char* head, const char* parameters, const char* label) {
        return StringList{"explain",      "--classes=8", "--head",  head,
                          "--parameters", parameters,    "--label", label};
    };
    CHECK(run_expecting_success(make_arguments("normal", "0.25,0.1", "5"))
              .stdout_text.contains("5 (true)"));
    run_expecting_input_error(make_arguments("gauss", "0.25,0.1", "5"), {"--head", "normal"});
    run_expecting_input_error(make_arguments("normal", "0.25,0", "5"),
                              {"--parameters", "positive"});
    run_expecting_input_error(make_arguments("normal", "0.25,wide", "5"), {"wide"});
    run_expecting_input_error(make_arguments("normal", "0.25,0.1", "8"), {"--label", "[0, 7]"});
}
