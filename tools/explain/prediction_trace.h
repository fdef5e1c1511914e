// The intermediate values of one prediction.
#pragma once

#include "tools/inference/predictor.h"

namespace rung {

struct PredictionTrace {
    // The head parameters, averaged over members and TTA views, before and after calibration.
    std::vector<double> parameters;
    std::vector<double> calibrated_parameters;
    // The K + 1 bin edges of a location-scale head, whose parameters are mu and sigma; else empty.
    std::vector<double> bin_edges;
    std::vector<double> log_probabilities;
    std::vector<float> probabilities;  // identical to those of `predict`
    Prediction prediction;
    float ood_score = 0;
};

PredictionTrace trace_prediction(const Model& model, Predictor& predictor,
                                 const PreparedInputs& inputs, std::int32_t row);

}  // namespace rung
