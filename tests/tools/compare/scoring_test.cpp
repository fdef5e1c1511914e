#include "tools/compare/scoring.h"

#include <doctest/doctest.h>

#include <cmath>

#include "tests/support/support.h"
#include "tests/tools/compare/user_error.h"

using namespace rung;
using doctest::Approx;
using StringList = std::vector<std::string>;

namespace {

ScoringResult score_text(const std::string& text, const StringList& classes = {}) {
    const testing::TemporaryDirectory directory;
    return score_predictions(directory.write_file("theirs.csv", text), classes);
}

void check_input_error(const std::string& text, const char* expected_text,
                       const StringList& classes = {}) {
    check_user_error([&] { score_text(text, classes); }, expected_text);
}

}  // namespace

TEST_CASE("without probabilities, numeric classes are sorted and missing integers are included") {
    const auto result = score_text("label,grade\n0,0\n0,1\n1,1.0\n1, 4\n4,4\n4,1\n");
    CHECK(result.label_encoder.classes == StringList{"0", "1", "2", "3", "4"});
    CHECK(result.metrics["qwk"].value() == Approx(0.41237).epsilon(1e-5));
    CHECK_FALSE(result.metrics["nll"]);
    const StringList classes = {"low", "mid", "high"};
    CHECK(score_text("label,grade\nlow,high\nmid,mid\n", classes).metrics["mae"] == 1.0);
}

TEST_CASE("the p_ columns define the classes") {
    const auto named = score_text("label,grade,p_low,p_mid,p_high\nlow,high,0.25,0.25,0.5\n");
    CHECK(named.metrics["mae"] == 2.0);
    CHECK(named.metrics["nll"].value() == Approx(std::log(4)));

    const auto sorted_as_text = score_text("label,grade,p_1,p_10,p_2\n10,2,0.1,0.2,0.7\n");
    CHECK(sorted_as_text.label_encoder.classes == StringList{"1", "2", "10"});
    CHECK(sorted_as_text.metrics["nll"].value() == Approx(std::log(5)));

    const auto reordered =
        score_text("label,grade,p_a,p_b,p_c,p_value\na,b,0.2,0.7,0.1,3\n", {"a", "c", "b"});
    CHECK(reordered.metrics["mae"] == 2.0);
    CHECK(reordered.metrics["unimodal"] == 0.0);
}

TEST_CASE("a BOM, CRLF, semicolons, decimal commas and escaped cells are parsed") {
    const auto result =
        score_text("\xef\xbb\xbfLabel;Grade;p_-1;p_0\r\n-1;-1;0,75;0,25\r\n0,0;-1;0,5;0,5\r\n");
    CHECK(result.metrics["accuracy"] == 0.5);
    CHECK(result.metrics["nll"].value() == Approx(-std::log(0.75 * 0.5) / 2));
    CHECK(score_text("label,grade,p_=1+1,p_NA\n'=1+1,NA,0.4,0.6\n").metrics["mae"] == 1.0);
}

TEST_CASE("rows without a grade or a label are counted and skipped") {
    const auto result =
        score_text("label,grade,p_0,p_1,error\n0,0,1,0,\n1,,,,unreadable\n?,1,0,1,\n");
    CHECK(result.metrics.row_count == 1);
    CHECK(result.skipped_row_count == 2);
}

TEST_CASE("errors state the location and the expected value") {
    check_input_error("label,prediction\n1,2\n", "grade");
    check_input_error("label,grade\n,1\n", "0 of 1 rows have both");
    check_input_error("label,grade\nlow,high\n", "List the classes in ascending order");
    check_input_error("label,grade\n1,1\n2,2.37\n", "theirs.csv:3: the grade is 2.37");
    check_input_error("label,grade,p_1,p_2\n3,1,0.5,0.5\n",
                      "theirs.csv:2: the label '3' is not among the classes");
    check_input_error("label,grade,p_1,p_2\n1,1,2.5,-1\n", "must be a probability");
    check_input_error("label,grade,p_1,p_2\n1,1,,1\n", "must be a probability");
    check_input_error("label,grade,p_1,p_2\n1,1,0.9,0.4\n", "sum to 1.3");
    check_input_error("label,grade,p_1,p_2\n1,1,0.5,0.5\n", "missing column 'p_3'",
                      {"1", "2", "3"});
    check_input_error("label,grade,p_value\n1,2,0.5\n", "at least 2 classes");
}
