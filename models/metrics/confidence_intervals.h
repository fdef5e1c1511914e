// The metrics of a trained model, in addition to those of every epoch: binary metrics at each
// threshold, bootstrap confidence intervals, constant baselines, and a test of predicted against
// observed class fractions.
#pragma once

#include "models/metrics/metrics.h"

namespace rung {

// `groups` holds a non-negative ID per row, equal for dependent rows such as those of one patient.
// If it is empty, all rows are independent. The intervals do not depend on the row order.
Metrics compute_metrics_with_intervals(const LabeledPredictions& predictions,
                                       std::span<const std::int32_t> groups = {}, int threads = 1);

}  // namespace rung
