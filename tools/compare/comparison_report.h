// report.html of a comparison. It contains no file, group or sample name.
#pragma once

#include "tools/compare/comparison.h"

namespace rung {

std::string render_comparison_report(const Comparison& comparison);

// The two-sided p-value P(|T| > |t|) of Student's t-distribution.
double compute_t_test_p_value(double t, Index degrees_of_freedom);

}  // namespace rung
