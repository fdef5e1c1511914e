// Grades and statistics of one row of class probabilities.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "engine/core/dtype.h"

namespace rung {

using Probabilities = std::span<const float>;

// The mode maximizes accuracy, the median minimizes the expected absolute error, and the rounded
// expectation (the "expectation trick" of Beckham and Pal) minimizes the expected squared error.
enum class DecodingRule : std::uint8_t { mode, median, expectation };

// In the order of the enumerators.
std::vector<std::string> get_decoding_rule_names();
DecodingRule parse_decoding_rule(const std::string& name);

// Ties go to the lower class.
std::int32_t decode_grade(Probabilities p, DecodingRule rule = DecodingRule::mode);

// sum_i i p_i
double compute_expected_class(Probabilities p);

// P(y >= min_class)
double compute_probability_at_least(Probabilities p, Index min_class);

// The grade g that minimizes sum_y p_y costs[y][g]. Ties go to the lower class.
std::int32_t find_min_cost_class(Probabilities p, const std::vector<std::vector<double>>& costs);

// The closed interval [low, high].
struct ClassInterval {
    std::int32_t low = 0;
    std::int32_t high = 0;

    std::int32_t get_width() const { return high - low + 1; }
    bool contains(std::int32_t grade) const { return low <= grade && grade <= high; }
};

// Non-decreasing and then non-increasing, with no tolerance.
bool is_unimodal(Probabilities p);

double compute_entropy(Probabilities p);

}  // namespace rung
