// Formats metrics as text tables.
#pragma once

#include "models/metrics/metrics.h"
#include "tools/inference/component_json.h"

namespace rung {

// Three decimals, or "-" if `metric` is undefined.
std::string format_metric(const MetricValue& metric);

// One row per metric, and one column per entry of `columns`: {"title": metrics as JSON}. The last
// entry also gets confidence intervals, the constant baseline and a table of threshold metrics.
std::string format_metrics_table(const Json& columns);

// Each class's predicted and observed frequency, with an asterisk on significant differences.
std::string format_class_frequency_table(const Json& metrics);

// Prints the warning, if any, that the conformal calibration set was too small for the coverage.
void print_coverage_warning(const Json& metrics);

}  // namespace rung
