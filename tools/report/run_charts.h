// The charts of a run's report.
#pragma once

#include "tools/report/page/chart.h"
#include "tools/report/run_record.h"

namespace rung {

Chart plot_loss_curve(const RunRecord& run);
// A validation metric by epoch, with grades decoded by argmax and by expectation, as in Beckham and
// Pal's figures 3 and 4.
Chart plot_learning_curve(const RunRecord& run, const std::string& metric,
                          const std::string& title);

Chart plot_confusion_matrix(const RunRecord& run);
Chart plot_reliability_diagram(const RunRecord& run);
// Shaham et al.'s figure 6.
Chart plot_confidence_histograms(const RunRecord& run);
Chart plot_coverage_by_class(const RunRecord& run, std::optional<double> target_coverage);

// The mean predicted probability and the observed frequency of each class.
Chart plot_class_fractions(const RunRecord& run, const std::vector<double>& predicted,
                           const std::vector<double>& observed);

Chart plot_distribution(const RunRecord& run, const PredictionRecord& record);

}  // namespace rung
