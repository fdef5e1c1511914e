// Computes metrics from a predictions table written by any tool. It has the columns label and
// grade, and optionally a probability column p_CLASS per class.
#pragma once

#include <filesystem>

#include "data/schema/label_encoder.h"
#include "models/metrics/metrics.h"

namespace rung {

struct ScoringResult {
    LabelEncoder label_encoder;
    Metrics metrics;
    Index skipped_row_count = 0;  // rows without a label or without a grade
};

// The classes are `classes` if non-empty, else those of the p_ columns, else the numeric values. An
// invalid or incomplete class list is an invalid_argument error.
ScoringResult score_predictions(const std::filesystem::path& path,
                                const std::vector<std::string>& classes, int threads = 1);

}  // namespace rung
