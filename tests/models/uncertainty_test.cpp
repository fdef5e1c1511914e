// Conformal prediction, decisions, confidence intervals and OOD detection.

#include <algorithm>
#include <cmath>

#include "models/metrics/confidence_intervals.h"
#include "models/uncertainty/conformal.h"
#include "models/uncertainty/mahalanobis.h"
#include "tests/models/graph_fixture.h"

using namespace rung;
using namespace rung::testing;

namespace {

const NamedMetric& find_metric(const Metrics& metrics, const std::string& name) {
    return *std::ranges::find(metrics.values, name, &NamedMetric::name);
}

TEST_CASE("an interval adds the more probable adjacent class; a score is the preceding mass") {
    const Floats p = {0.125, 0.0625, 0.5, 0.25, 0.0625};
    const Floats expected = {0.8125, 0.75, 0, 0.5, 0.9375};
    for (int label = 0; label < 5; ++label)
        CHECK(compute_conformal_score(p, 2, label) == expected[label]);

    const auto compute_bounds = [&](const Floats& thresholds) {
        const ClassInterval interval = compute_conformal_interval(p, 2, thresholds);
        return std::pair(interval.low, interval.high);
    };
    CHECK(compute_bounds(Floats(5, 0)) == std::pair(2, 2));
    CHECK(compute_bounds(Floats(5, 0.5)) == std::pair(2, 3));
    CHECK(compute_bounds(Floats(5, 0.8)) == std::pair(1, 3));
    CHECK(compute_bounds(Floats(5, accept_all_threshold)) == std::pair(0, 4));
    CHECK(compute_bounds({accept_all_threshold, 0, 0, 0, 0}) == std::pair(0, 2));
}

TEST_CASE("the threshold is the ceil((n + 1) coverage)-th smallest score, if it exists") {
    const auto fit_threshold = [](int rows, double coverage) {
        ConformalPredictor predictor{coverage};
        for (int i = rows; i > 0; --i) predictor.scores.push_back(static_cast<float>(i) / 128);
        fit_thresholds(predictor, 2);
        return predictor.thresholds[0];
    };
    CHECK(fit_threshold(19, 0.9) * 128 == 18);
    CHECK(fit_threshold(20, 0.9) * 128 == 19);
    CHECK(fit_threshold(99, 0.55) * 128 == 55);
    CHECK(fit_threshold(0, 0.5) == accept_all_threshold);
    for (const auto& [coverage, rows] : {std::pair{0.8, 4}, {0.9, 9}, {0.95, 19}, {0.99, 99}}) {
        CHECK(get_min_conformal_rows(coverage) == rows);
        CHECK(fit_threshold(rows, coverage) < accept_all_threshold);
        CHECK(fit_threshold(rows - 1, coverage) == accept_all_threshold);
    }
}

// The labels are independent of the probabilities, and the last class is rare.
TEST_CASE("marginal and class-conditional coverage hold for incorrect probabilities") {
    constexpr int classes = 5;
    for (const bool per_class : {false, true}) {
        Random random(per_class ? 1 : 2);
        const auto sample_row = [&] {
            Floats p(classes);
            float total = 0;
            for (float& x : p) total += x = static_cast<float>(std::pow(random.uniform(), 3));
            for (float& x : p) x /= total;
            p.back() /= 100;
            return std::pair(p, static_cast<std::int32_t>(random.next_index(21) / 5));
        };
        double covered[classes] = {}, totals[classes] = {};
        for (int split = 0; split < 400; ++split) {
            ConformalPredictor predictor{0.8, per_class};
            for (int row = 0; row < 199; ++row) {
                const auto [p, label] = sample_row();
                predictor.scores.push_back(compute_conformal_score(p, decode_grade(p), label));
                predictor.labels.push_back(label);
            }
            fit_thresholds(predictor, classes);
            for (int row = 0; row < 100; ++row) {
                const auto [p, label] = sample_row();
                const ClassInterval interval =
                    compute_conformal_interval(p, decode_grade(p), predictor.thresholds);
                REQUIRE(interval.contains(decode_grade(p)));
                covered[label] += interval.contains(label) ? 1 : 0;
                ++totals[label];
            }
        }
        double marginal = 0;
        for (int label = 0; label < classes; ++label) {
            marginal += covered[label] / 40'000;
            if (per_class) CHECK(covered[label] / totals[label] > 0.78);
        }
        if (per_class) continue;
        CHECK(std::abs(marginal - 0.8) < 0.01);
        CHECK(covered[4] / totals[4] < 0.5);
    }
}

TEST_CASE("P(y >= k) and the class of minimum expected cost") {
    const Floats p = {0.5, 0.375, 0.125};
    CHECK(compute_probability_at_least(p, 0) == 1);
    CHECK(compute_probability_at_least(p, 1) == 0.5);
    CHECK(compute_probability_at_least(p, 2) == 0.125);
    CHECK(find_min_cost_class(p, {{0, 1, 1}, {1, 0, 1}, {1, 1, 0}}) == 0);
    CHECK(find_min_cost_class(p, {{0, 1, 2}, {3, 0, 1}, {6, 3, 0}}) == 1);
    CHECK(find_min_cost_class(p, {{0, 1, 2}, {3, 0, 1}, {60, 30, 0}}) == 2);
}

TEST_CASE("threshold metrics, coverage and constant baselines match a computed example") {
    const Labels labels = {0, 0, 0, 1, 2};
    const Labels grades = {0, 0, 1, 0, 2};
    const Floats p = {0.75, 0.25, 0, 0.5, 0.25, 0.25, 0.25, 0.5, 0.25, 0.5, 0.5, 0, 0, 0.25, 0.75};
    const std::vector<ClassInterval> intervals = {{0, 0}, {0, 1}, {1, 2}, {0, 1}, {0, 2}};
    const Metrics metrics = compute_metrics_with_intervals({3, labels, grades, p, intervals});
    CHECK(metrics["coverage"] == 0.8);
    CHECK(metrics["width"] == 2.0);
    CHECK(metrics.per_class[0].coverage.value() == Approx(2.0 / 3));
    REQUIRE(metrics.per_threshold.size() == 2);
    CHECK(metrics.per_threshold[0].sensitivity == 0.5);
    CHECK(metrics.per_threshold[0].specificity.value() == Approx(2.0 / 3));
    CHECK(metrics.per_threshold[0].auc == 4.5 / 6);
    CHECK(metrics.per_threshold[1].auc == 1.0);
    const double entropy = -0.6 * std::log(0.6) - 0.4 * std::log(0.2);
    for (const auto& [name, expected] :
         {std::pair{"mae", 0.6}, {"accuracy", 0.6}, {"one_off", 1}, {"nll", entropy}})
        CHECK(find_metric(metrics, name).constant_baseline.value() == Approx(expected));

    const Metrics grades_only = compute_metrics_with_intervals({3, Labels{0, 0}, Labels{0, 1}});
    CHECK_FALSE(grades_only["coverage"]);
    CHECK_FALSE(grades_only.per_threshold[0].sensitivity);
    CHECK_FALSE(grades_only.per_threshold[0].auc);
}

TEST_CASE("the AUC equals the fraction of concordant pairs, at any thread count") {
    constexpr int rows = 1500;
    Random random(3);
    Labels labels;
    Floats p;
    for (int row = 0; row < rows; ++row) {
        labels.push_back(static_cast<std::int32_t>(random.next_index(4)));
        // The scores have many ties and near-ties.
        Floats tail(3);
        for (float& x : tail) x = float(std::pow(double(random.next_index(40)) / 50, 5) / 3);
        p.insert(p.end(), {1 - tail[0] - tail[1] - tail[2], tail[0], tail[1], tail[2]});
    }
    const Metrics metrics = compute_metrics_with_intervals({4, labels, labels, p}, {}, 2);
    std::vector<double> scores(rows);
    for (int k = 3; k > 0; --k) {
        for (int row = 0; row < rows; ++row) scores[row] += p[4 * row + k];
        double concordant = 0, pairs = 0;
        for (int a = 0; a < rows; ++a) {
            for (int b = 0; b < rows && labels[a] >= k; ++b) {
                if (labels[b] >= k) continue;
                concordant += scores[a] > scores[b] ? 1 : scores[a] == scores[b] ? 0.5 : 0;
                ++pairs;
            }
        }
        CHECK(metrics.per_threshold[k - 1].auc == concordant / pairs);
    }
    const Metrics serial = compute_metrics_with_intervals({4, labels, labels, p});
    CHECK(find_metric(serial, "nll").confidence_interval->low ==
          find_metric(metrics, "nll").confidence_interval->low);
}

TEST_CASE("confidence intervals have the binomial width, and count a group as one sample") {
    Labels labels, grades, groups;
    for (int row = 0; row < 1600; ++row) {
        groups.push_back(row / 4);
        labels.push_back(0);
        grades.push_back(row / 4 % 2);
    }
    const auto compute_half_width = [&](const Labels& group_ids) {
        const Metrics metrics = compute_metrics_with_intervals({2, labels, grades}, group_ids);
        const auto [low, high] = find_metric(metrics, "accuracy").confidence_interval.value();
        return (high - low) / 2;
    };
    CHECK(std::abs(compute_half_width({}) / (1.96 * 0.5 / 40) - 1) < 0.1);
    CHECK(std::abs(compute_half_width(groups) / (1.96 * 0.5 / 20) - 1) < 0.1);

    const double before = compute_half_width(groups);
    std::reverse(grades.begin(), grades.end());
    CHECK(compute_half_width(groups) == before);
}

TEST_CASE("the fraction test has few false positives, and detects bimodal labels") {
    Random random(3);
    const auto is_mismatch_detected = [&](const Floats& actual, const Floats& predicted) {
        Labels labels;
        Floats p;
        for (int row = 0; row < 200; ++row) {
            labels.push_back(0);
            for (double remaining = random.uniform() - actual[0]; remaining > 0;)
                remaining -= actual[++labels[row]];
            p.insert(p.end(), predicted.begin(), predicted.end());
        }
        return std::ranges::any_of(compute_metrics_with_intervals({4, labels, labels, p}).per_class,
                                   &ClassMetrics::has_fraction_mismatch);
    };
    const Floats unimodal = {0.25, 0.4921875, 0.25, 0.0078125};
    int false_positives = 0;
    for (int trial = 0; trial < 100; ++trial)
        false_positives += is_mismatch_detected(unimodal, unimodal) ? 1 : 0;
    CHECK(false_positives <= 3);
    CHECK(is_mismatch_detected({0.4375, 0.0625, 0.0625, 0.4375}, Floats(4, 0.25)));
}

TEST_CASE("OOD scores have few false positives, and detect a violated correlation") {
    for (const Index width : {3, 150}) {
        Random random(width);
        // Feature 1 is correlated with feature 0, and feature 2 is constant.
        const auto sample_row = [&] {
            std::vector<double> x(width);
            for (double& value : x) value = random.next_normal();
            x[1] = x[0] + 0.05 * x[1];
            x[2] = 7;
            return x;
        };
        std::vector<double> rows;
        for (int row = 0; row < 200; ++row) rows.append_range(sample_row());
        const MahalanobisDetector detector = fit_mahalanobis_detector(rows, width);
        int outlier_count = 0;
        for (int row = 0; row < 1000; ++row)
            outlier_count += compute_ood_score(detector, sample_row()) > 1 ? 1 : 0;
        CHECK(outlier_count <= 30);

        std::vector<double> x = sample_row();
        x[0] = 2;
        x[1] = -2;
        CHECK(compute_ood_score(detector, x) > 1);
        x = sample_row();
        x[2] = 8;
        CHECK(compute_ood_score(detector, x) > 1);
    }
}

}  // namespace
