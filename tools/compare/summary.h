// Summary statistics of a comparison: each metric's mean and standard deviation over the trials,
// and the same for each method's paired difference from the first method.
#pragma once

#include "tools/compare/comparison.h"

namespace rung {

// Over the trials in which the metric is defined.
struct SummaryStatistics {
    Index count = 0;
    MetricValue mean;
    MetricValue stddev;  // with Bessel's correction
};

std::vector<double> get_trial_values(const Comparison& comparison, Index method,
                                     const std::string& metric);
SummaryStatistics summarize_metric(const Comparison& comparison, Index method,
                                   const std::string& metric);
SummaryStatistics summarize_paired_difference(const Comparison& comparison, Index method,
                                              Index baseline, const std::string& metric);
SummaryStatistics summarize_difference_from_first(const Comparison& comparison, Index method,
                                                  const std::string& metric);

Json serialize_comparison(const Comparison& comparison);

// One row per method, and four columns per metric.
std::string format_comparison_csv(const Comparison& comparison);

}  // namespace rung
