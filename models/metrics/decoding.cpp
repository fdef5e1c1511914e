#include "models/metrics/decoding.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "engine/core/error.h"
#include "models/registry/component.h"

namespace rung {
namespace {

// Rounded probabilities sum to 1 only approximately, so callers normalize by this sum.
double sum_probabilities(Probabilities p) { return std::accumulate(p.begin(), p.end(), 0.0); }

std::int32_t find_median_class(Probabilities p) {
    const double half = sum_probabilities(p) / 2;
    std::int32_t median = 0;
    for (double cumulative = p[0]; cumulative < half; cumulative += p[median]) ++median;
    return median;
}

}  // namespace

std::vector<std::string> get_decoding_rule_names() { return {"mode", "median", "expectation"}; }

DecodingRule parse_decoding_rule(const std::string& name) {
    const std::vector<std::string> names = get_decoding_rule_names();
    const auto found = std::ranges::find(names, name);
    if (found == names.end()) {
        throw make_config_error("unknown decoding rule \"{}\"; expected {}", name,
                                join_alternatives(names));
    }
    return static_cast<DecodingRule>(found - names.begin());
}

std::int32_t decode_grade(Probabilities p, DecodingRule rule) {
    if (rule == DecodingRule::median) return find_median_class(p);
    if (rule == DecodingRule::expectation) {
        // std::max maps NaN, from a diverged run, to 0 before the conversion to an integer.
        return static_cast<std::int32_t>(std::max(0.0, std::ceil(compute_expected_class(p) - 0.5)));
    }
    return static_cast<std::int32_t>(std::max_element(p.begin(), p.end()) - p.begin());
}

double compute_expected_class(Probabilities p) {
    double sum = 0;
    for (std::size_t i = 0; i < p.size(); ++i) sum += static_cast<double>(i) * p[i];
    return sum / sum_probabilities(p);
}

double compute_probability_at_least(Probabilities p, Index min_class) {
    return sum_probabilities(p.subspan(min_class)) / sum_probabilities(p);
}

std::int32_t find_min_cost_class(Probabilities p, const std::vector<std::vector<double>>& costs) {
    std::int32_t best_class = 0;
    double min_cost = HUGE_VAL;
    for (std::int32_t grade = 0; grade < std::ssize(p); ++grade) {
        double expected = 0;
        for (std::size_t y = 0; y < p.size(); ++y) expected += p[y] * costs[y][grade];
        if (expected < min_cost) {
            min_cost = expected;
            best_class = grade;
        }
    }
    return best_class;
}

bool is_unimodal(Probabilities p) {
    const auto first_decrease = std::is_sorted_until(p.begin(), p.end());
    return std::is_sorted(first_decrease, p.end(), std::greater<>());
}

double compute_entropy(Probabilities p) {
    double sum = 0;
    for (const double probability : p)
        if (probability > 0) sum -= probability * std::log(probability);
    return sum;
}

}  // namespace rung
