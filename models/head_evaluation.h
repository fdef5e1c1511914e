// Evaluates a head and two losses for one sample, from parameters in its paper's form: (mu, sigma)
// for location-scale heads, (p, tau) for the binomial and (rate, tau) for the Poisson.
#pragma once

#include <vector>

#include "engine/core/dtype.h"
#include "models/registry/component.h"

namespace rung {

struct HeadEvaluation {
    std::vector<double> log_probabilities;
    // sum_i p_i |i - label| and -log p_label, then their gradients with respect to the parameters.
    double ot = 0;
    double nll = 0;
    std::vector<double> ot_gradient;
    std::vector<double> nll_gradient;
};

// Throws an argument error if the parameter count is wrong or a parameter is out of range.
HeadEvaluation evaluate_head(const ComponentConfig& head, Index classes,
                             const std::vector<double>& parameters, std::int32_t label);

}  // namespace rung
