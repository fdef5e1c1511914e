// Minimizes a smooth function of a few variables by BFGS with a backtracking line search.
#pragma once

#include <functional>
#include <vector>

namespace rung {

struct ValueAndGradient {
    double value = 0;
    std::vector<double> gradient;
};

using SmoothFunction = std::function<ValueAndGradient(const std::vector<double>&)>;

// Steps are limited to 2 in the maximum norm, which suits logarithms and logits. The value at the
// result is never greater than that at the initial `x`.
std::vector<double> minimize_bfgs(const SmoothFunction& function, std::vector<double> x);

}  // namespace rung
