// The HTML reports of runs and comparisons, and their charts.
#include <doctest/doctest.h>

#include <algorithm>
#include <ranges>

#include "data/schema/text.h"
#include "engine/core/files.h"
#include "engine/core/format.h"
#include "tests/tools/harness/harness.h"
#include "tools/compare/comparison_report.h"
#include "tools/report/image_rendering.h"
#include "tools/report/page/page.h"
#include "tools/report/run_charts.h"

namespace rung::testing {
namespace {

using doctest::Approx;

Index count_matches(const std::string& text, const std::string& part) {
    return std::ranges::distance(std::views::split(text, part)) - 1;
}

void check_contains(const std::string& page, const StringList& parts) {
    for (const std::string& part : parts) CHECK_MESSAGE(page.contains(part), part);
}

// No script, external resource, unexpanded tag or non-finite coordinate.
void check_page_is_self_contained(const std::string& page) {
    for (const char* part :
         {"<script", "url(", "@import", "{{", "\"nan", "nan,", "\"inf", "\x1b"}) {
        CHECK_MESSAGE(!page.contains(part), part);
    }
    CHECK(count_matches(page, "://") ==
          count_matches(page, "xmlns=\"http://www.w3.org/2000/svg\""));
    CHECK(count_matches(page, " src=\"") == count_matches(page, " src=\"data:image/png;base64,"));
    CHECK(count_matches(page, "<svg") == count_matches(page, "</svg>"));
}

double sum_bar_heights(const Series& series) {
    return std::ranges::fold_left(std::views::transform(series.points, &Point::y), 0.0,
                                  std::plus());
}

TEST_CASE_FIXTURE(Workspace, "a run's report agrees with metrics.json") {
    write_table_dataset(400);
    const nlohmann::json test =
        run_rung({"train", "table.json", "--out", "run", "--json"}).parse_json()["test"];
    const std::string page = read_file("run/report.html");
    check_page_is_self_contained(page);
    const double mae = test["mae"], baseline = test["constant"]["mae"];
    check_contains(page,
                   {format_text("On {} test samples", test["count"].get<int>()),
                    format_text("(MAE) is {:.2f} grades", mae),
                    format_text("best constant baseline, whose MAE is {:.2f}", baseline),
                    format_text("<small>{:.2f} to", test["error_bars"]["mae"][0].get<double>()),
                    "target coverage of 90%"});
    CHECK(!page.contains("table.csv"));

    const RunRecord run = read_run_record(get_path() / "run");
    for (const auto& metric : run.get_split_metrics().items()) {
        if (!metric.value().is_number_float()) continue;
        CHECK_MESSAGE(!get_metric_description(metric.key()).empty(), metric.key());
    }
    const Chart histograms = plot_confidence_histograms(run);
    const double correct = sum_bar_heights(histograms.series[0]);
    CHECK(correct + sum_bar_heights(histograms.series[1]) == test["count"]);
    CHECK(correct / test["count"].get<double>() == Approx(test["accuracy"].get<double>()));
    const Chart coverage = plot_coverage_by_class(run, 0.9);
    for (const Point& point : coverage.series[0].points)
        CHECK(point.y == Approx(test["per_class"][int(point.x)]["coverage"].get<double>()));
    for (const Cell& cell : plot_confusion_matrix(run).cells) {
        CHECK(cell.text == test["confusion"][int(cell.position.y)][int(cell.position.x)].dump());
    }
    const Chart curves = plot_learning_curve(run, "qwk", "");
    REQUIRE(curves.series.size() == 2);
    CHECK(curves.series[1].points.size() == 10);

    run_expecting_success({"report", "run", "--out", "regenerated.html"});
    CHECK(read_file("regenerated.html") == page);
}

TEST_CASE_FIXTURE(Workspace, "a report warns about few samples and a missing test split") {
    write_table_dataset(60);
    run_expecting_success({"train", "table.json", "--out", "run", "train.epochs=1",
                           "train.learning_rate=1e-9", "ensemble.members=2"});
    const std::string page = read_file("run/report.html");
    check_page_is_self_contained(page);
    check_contains(page, {"all metrics have high variance", "An ensemble of 2",
                          "every interval contains all classes"});
    CHECK(!page.contains("significantly better"));

    Json metrics = Json::parse(read_file("run/metrics.json"));
    metrics["test"] = nullptr;
    write_file("run/metrics.json", metrics.dump());
    write_file("run/predictions.csv", "input\n");
    run_expecting_success({"report", "run"});
    CHECK(read_file("run/report.html").contains("no test split"));
    CHECK(!read_file("run/report.html").contains("held out"));
}

TEST_CASE_FIXTURE(Workspace, "a report warns if a unimodal head does not fit the data") {
    std::string table = "x,stars\n";
    for (int i = 0; i < 1500; ++i)
        table += format_text("{},{}\n", i % 7, i % 50 < 3 ? 2 + i % 50 : 1 + i % 2 * 4);
    write_file("films.csv", table);
    write_file("films.json",
               R"({"data": {"path": "films.csv", "label": "stars"}, "train": {"epochs": 3}})");
    run_expecting_success({"train", "films.json", "--out", "run"});
    CHECK(read_file("run/report.html").contains("--methods config,cumulative,softmax"));
}

TEST_CASE_FIXTURE(Workspace, "names are escaped, and private details appear only with --show") {
    const StringList classes = {"<script>", "=1+1", "a,\"b\"", "{{label}}\x1b[31m"};
    std::string table = "file,patient,<b>stage\n";
    for (int i = 0; i < 80; ++i) {
        // The pixels are independent of the class, so the report has errors to show.
        const Tensor image(DType::u8, {8, 8, 1});
        std::ranges::fill(image.values<std::uint8_t>(), i * 37 % 251);
        const std::string name = format_text("<img onerror=1>secret{}.png", i);
        write_file(name, encode_png(image));
        table += format_text("{},<i>person{},{}\n", name, i / 2,
                             '"' + replace_all(classes[i % 4], "\"", "\"\"") + '"');
    }
    write_file("list.csv", table);
    write_file("job.json", R"({"model": {"width": 4}, "train": {"epochs": 1}, "data": {
        "path": "list.csv", "image": "file", "label": "<b>stage", "group": "patient", "size": 8,
        "classes": )" + Json(classes).dump() +
                               "}}");
    run_expecting_success({"train", "job.json", "--out", "run"});

    const std::string page = read_file("run/report.html");
    check_contains(page, {"&lt;script&gt;", "=1+1", "a,&quot;b&quot;", "{{label}}\\x1b[31m",
                          "&lt;b&gt;stage"});
    const StringList details = {"&lt;img onerror=1&gt;secret", "&lt;i&gt;person",
                                "base64,iVBORw0KGgo"};
    const StringList options = {"names", "groups", "thumbnails"};
    for (std::size_t option = 0; option < options.size(); ++option) {
        CHECK(!page.contains(details[option]));
        run_expecting_success({"report", "run", "--show", options[option]});
        const std::string private_page = read_file("run/report-private.html");
        check_page_is_self_contained(replace_all(private_page, "{{label}}", ""));
        for (std::size_t i = 0; i < details.size(); ++i)
            CHECK(private_page.contains(details[i]) == (i == option));
    }
    CHECK(!page.contains("list.csv"));
    CHECK(!page.contains(get_path().string()));
    CHECK(read_file("run/report.html") == page);

    run_expecting_input_error({"report", "run", "--show", "faces"}, {"faces", "thumbnails"});
    run_expecting_input_error({"report", "run", "--out", "run/metrics.json"}, {"overwrite"});
    run_expecting_input_error({"report", "."}, {"not a finished run"});
    write_file("list.csv", table.substr(0, table.find("<img onerror=1>secret2.png")));
    run_expecting_input_error({"report", "run", "--show", "thumbnails"},
                              {"list.csv", "missing or modified"});
    write_file("run/predictions.csv", "input,label\n1,2\n");
    run_expecting_input_error({"report", "run"}, {"predictions.csv:2"});
}

TEST_CASE("t-test p-values match published critical values") {
    CHECK(compute_t_test_p_value(12.706, 1) == Approx(0.05).epsilon(1e-4));
    CHECK(compute_t_test_p_value(-2.776, 4) == Approx(0.05).epsilon(1e-4));
    CHECK(compute_t_test_p_value(2.750, 30) == Approx(0.01).epsilon(1e-4));
    CHECK(compute_t_test_p_value(HUGE_VAL, 3) == 0);
}

TEST_CASE("a comparison reports only significant differences") {
    const std::vector<std::vector<double>> errors = {
        {1.2, 1.31, 1.1, 1.42}, {1.0, 1.1, 0.9, 1.2}, {1.1, 1.0, 1.0, 1.2}};
    const Index metric_count = std::ssize(get_comparison_metric_names());
    Comparison comparison{{"worse", "best", "noisy"}, {"", "", ""}, {"a", "b", "c", "d"}};
    comparison.evaluation_split = Split::validation;
    comparison.metric_values = Tensor(DType::f64, {3, 4, metric_count});
    std::ranges::fill(comparison.metric_values.values<double>(), NAN);
    for (Index i = 0; i < 12; ++i)
        comparison.metric_values.values<double>()[i * metric_count] = errors[i / 4][i % 4];

    const std::string page = render_comparison_report(comparison);
    check_page_is_self_contained(page);
    check_contains(page,
                   {"<b>best</b> has the lowest MAE, 1.050", "significantly better than worse.",
                    "difference from noisy is not significant"});
}

TEST_CASE_FIXTURE(Workspace, "compare writes a page for itself and for each run") {
    write_table_dataset();
    run_expecting_success(
        {"compare", "table.json", "--methods", "normal,softmax", "--seeds", "1", "--out", "all"});
    check_page_is_self_contained(read_file("all/report.html"));
    CHECK(read_file("all/report.html").contains("One trial gives no estimate of variance"));
    CHECK(has_file("all/softmax/seed0/report.html"));
}

TEST_CASE("a chart renders with equal, absent or non-finite points") {
    for (const std::vector<Point>& points : {std::vector<Point>{},
                                             {{1, 0}},
                                             {{1, 1e12}, {2, 1e12}},
                                             {{1, NAN}, {2, HUGE_VAL}, {3, -1e-30}}}) {
        check_page_is_self_contained(
            render_chart_svg({.series = {{"", Mark::line, points}, {"", Mark::bars, points}}}));
    }
    const std::string name = "ééééééééééééééééééééééé";
    CHECK(render_chart_svg({.x = {.names = {name}}}).contains('>' + name.substr(0, 26) + "…<"));
    CHECK(format_percent(0.9996) == ">99.9%");
    CHECK(format_percent(0.004) == "0.4%");
}

TEST_CASE("the tutorial quotes laplace.cpp verbatim") {
    const std::string head = read_file(get_source_path("examples/tutorial/laplace.cpp"));
    CHECK(read_file(get_source_path("docs/tutorial.md")).contains(head));
    CHECK(count_matches(head, "\n") < 40);
}

}  // namespace
}  // namespace rung::testing
