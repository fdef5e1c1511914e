#include "models/metrics/metrics.h"

#include <cmath>

#include "tests/models/graph_fixture.h"

using namespace rung;
using namespace rung::testing;

TEST_CASE("metrics use all classes, including those absent from the rows") {
    CHECK(compute_metrics(5, Labels{0, 0, 1, 1}, Labels{0, 4, 1, 4})["one_off"] == 0.5);
    CHECK(compute_metrics(5, Labels{0, 4}, Labels{4, 0})["amae"] == 4.0);
    CHECK(compute_metrics(5, Labels{0, 0, 1, 1, 4, 4}, Labels{0, 1, 1, 4, 4, 1})["qwk"].value() ==
          Approx(0.41237).epsilon(1e-5));
}

TEST_CASE("an undefined metric is nullopt") {
    const Metrics constant =
        compute_metrics(2, Labels{1, 1}, Labels{1, 1}, Floats{0.2, 0.8, 0.4, 0.6});
    CHECK(constant["mae"] == 0.0);
    for (const char* name : {"qwk", "spearman", "entropy_ratio"}) CHECK_FALSE(constant[name]);
    CHECK_FALSE(constant.per_class[0].recall);
    CHECK_FALSE(compute_metrics(2, Labels{0, 1}, Labels{0, 1})["nll"]);
    for (const NamedMetric& metric : compute_metrics(3, {}, {}).values) CHECK_FALSE(metric.value);
}

TEST_CASE("the confusion matrix has a row for each true class") {
    const Metrics metrics = compute_metrics(3, Labels{0, 0, 0, 2}, Labels{0, 2, 2, 2});
    CHECK(metrics.confusion[0] == std::vector<Index>{1, 0, 2});
    CHECK(metrics.per_class[0].row_count == 3);
    CHECK(metrics.per_class[0].recall.value() == Approx(1.0 / 3));
    CHECK(metrics.per_class[0].mae.value() == Approx(4.0 / 3));
    CHECK(metrics.per_class[2].precision.value() == Approx(1.0 / 3));
}

TEST_CASE("ECE compares confidence with accuracy in ten bins") {
    // Two rows are in the bin (0.7, 0.8], one of them correct; the third is a confident error.
    const Metrics metrics =
        compute_metrics(2, Labels{0, 0, 1}, Labels{0, 1, 0}, Floats{0.75, 0.25, 0.22, 0.78, 1, 0});
    CHECK(metrics["ece"].value() == Approx((0.75 + 0.78 - 1 + 1) / 3));
    CHECK(metrics["nll"].value() == Approx((-std::log(0.75) - std::log(0.22) + 87.3365) / 3));
}

TEST_CASE("unimodality allows ties and has no tolerance") {
    CHECK(is_unimodal(Floats{0, 0, 0.4, 0.4, 0.1, 0.1}));
    CHECK(is_unimodal(Floats{0.5, 0.3, 0.2}));
    CHECK(is_unimodal(Floats{0.2, 0.3, 0.5}));
    CHECK_FALSE(is_unimodal(Floats{1, 0, 1e-45F}));
    CHECK_FALSE(is_unimodal(Floats{0.3, 0.2, 0.2, 0.3}));
    CHECK(compute_metrics(3, Labels{0, 0}, Labels{0, 0},
                          Floats{0.5, 0.1, 0.4, 0.5, 0.4, 0.1})["unimodal"] == 0.5);
}

TEST_CASE("a grade is the mode, the median or the rounded expectation") {
    const Floats p = {0.4, 0.15, 0.05, 0.05, 0.35};
    CHECK(decode_grade(p, parse_decoding_rule("mode")) == 0);
    CHECK(decode_grade(p, parse_decoding_rule("median")) == 1);
    CHECK(decode_grade(p, parse_decoding_rule("expectation")) == 2);
    CHECK(compute_expected_class(p) == Approx(1.8));
    for (const std::string& name : get_decoding_rule_names()) {
        CHECK(decode_grade(Floats{0.5, 0.5}, parse_decoding_rule(name)) == 0);
        CHECK(decode_grade(Floats{NAN, NAN}, parse_decoding_rule(name)) == 0);
    }
}
