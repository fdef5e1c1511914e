// Evaluation metrics. Each is computed over all rows and all classes, including classes absent from
// the rows. Distances are differences of class indices.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "models/metrics/decoding.h"

namespace rung {

// nullopt if the metric is undefined; never NaN.
using MetricValue = std::optional<double>;

MetricValue compute_ratio(double numerator, double denominator);

// A 95% confidence interval.
struct ConfidenceInterval {
    double low = 0;
    double high = 0;
};

// In these structs, only compute_metrics_with_intervals sets the fields after the blank line.
struct NamedMetric {
    std::string name;
    MetricValue value;

    std::optional<ConfidenceInterval> confidence_interval;
    MetricValue constant_baseline;  // the metric of the best constant prediction
};

struct ClassMetrics {
    Index row_count = 0;
    MetricValue recall, precision, mae, coverage;

    MetricValue predicted_fraction;      // the mean predicted probability of the class
    bool has_fraction_mismatch = false;  // whether it differs significantly from the labels
};

// Metrics of the binary task y >= k.
struct ThresholdMetrics {
    MetricValue sensitivity, specificity, auc;
};

struct Metrics {
    Index row_count = 0;
    // mae, accuracy, one_off, qwk, spearman, amae; from the probabilities: unimodal, entropy_ratio,
    // nll, ece, rps, top_2, top_3; from the intervals: coverage, width; then the means of
    // LabeledPredictions::extra_columns.
    std::vector<NamedMetric> values;
    std::vector<std::vector<Index>> confusion;  // [true class][grade]
    std::vector<ClassMetrics> per_class;

    std::vector<ThresholdMetrics> per_threshold;  // for k in [1, classes)

    MetricValue operator[](std::string_view name) const;
};

struct LabeledPredictions {
    Index classes = 0;
    std::span<const std::int32_t> labels, grades;
    // These may be empty.
    std::span<const float> probabilities;  // [rows, classes]
    std::span<const ClassInterval> intervals;
    std::vector<std::pair<std::string, std::vector<double>>> extra_columns;  // one value per row

    Index get_row_count() const { return std::ssize(labels); }
    Probabilities get_probabilities(Index row) const {
        return probabilities.subspan(row * classes, classes);
    }
};

// Computes the terms of each row once, so that evaluating many resamples is cheap.
class MetricEvaluator {
public:
    // `predictions` must outlive the evaluator.
    explicit MetricEvaluator(const LabeledPredictions& predictions, int threads = 1);

    Metrics evaluate_all_rows() const;
    // `rows` may contain duplicates.
    Metrics evaluate_rows(std::span<const std::int32_t> rows) const;

    struct RowTerms {
        double nll, rps, entropy, confidence;
        Index label_rank;  // the number of classes more probable than the label
        bool unimodal;
    };

private:
    const LabeledPredictions& predictions_;
    std::vector<RowTerms> terms_;
};

// `probabilities` is [rows, classes], or empty if only the grades are known.
Metrics compute_metrics(Index classes, std::span<const std::int32_t> labels,
                        std::span<const std::int32_t> grades,
                        std::span<const float> probabilities = {});

}  // namespace rung
