// rung explain MODEL INPUT: traces one prediction.
#pragma once

#include "tools/cli/prediction_options.h"

namespace rung {

struct ExplainRequest {
    PredictionOptions prediction;
    std::string input;
    int row = 1;
    std::string label;        // class name; empty for the input's own label
    std::string output_path;  // of the saliency map
    int stage = 0;            // the backbone stage of the saliency map
    bool json = false;
};

void explain_prediction(const ExplainRequest& request);

// Returns fraction * width bar characters, padded with spaces to `width`.
std::string format_bar(double fraction, int width);

}  // namespace rung
