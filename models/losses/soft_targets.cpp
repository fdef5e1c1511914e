// Target distributions. A soft target moves some of the mass of the true class to its neighbors,
// which encourages unimodal predictions but does not guarantee them.
#include <cmath>
#include <numeric>
#include <ranges>

#include "engine/core/error.h"
#include "models/losses/losses.h"

namespace rung {
namespace {

ClassMatrix normalize_rows(ClassMatrix matrix) {
    for (auto&& [label, row] : std::views::enumerate(matrix)) {
        const double sum = std::accumulate(row.begin(), row.end(), 0.0);
        if (sum <= 0)
            throw make_config_error("target row {} sums to {}, expected a positive sum", label,
                                    sum);
        for (double& probability : row) probability /= sum;
    }
    return matrix;
}

double compute_binomial_pmf(double k, double n, double p) {
    // std::lgamma writes to the global signgam, a data race between concurrent runs.
    double log_coefficient = 0;
    for (int j = 1; j <= k; ++j) log_coefficient += std::log((n - k + j) / j);
    return std::exp(log_coefficient + std::log(std::pow(p, k) * std::pow(1 - p, n - k)));
}

ClassMatrix make_one_hot_targets(Index classes) {
    return make_class_matrix(classes, [](double y, double i) { return i == y ? 1 : 0; });
}

// Gao, Xing, Xie, Wu and Geng (2017), with s = 1.
ClassMatrix make_dldl_targets(Index classes) {
    return make_class_matrix(classes,
                             [](double y, double i) { return std::exp(-(i - y) * (i - y) / 2); });
}

// Diaz and Marathe (2019).
ClassMatrix make_sord_targets(Index classes) {
    return make_class_matrix(classes,
                             [](double y, double i) { return std::exp(-std::abs(i - y)); });
}

// Liu, Han, Qiao, Ge, Li and Lu (2019).
ClassMatrix make_liu_targets(Index classes) {
    ClassMatrix q = normalize_rows(make_sord_targets(classes));
    for (Index y = 0; y < classes; ++y) {
        for (double& probability : q[y])
            probability = 0.15 * probability + 0.05 / static_cast<double>(classes);
        q[y][y] += 0.80;
    }
    return q;
}

// Liu et al. (2020): the success probability is linear in y, from 0.1 to 0.9.
ClassMatrix make_binomial_targets(Index classes) {
    const auto n = static_cast<double>(classes - 1);
    return make_class_matrix(
        classes, [&](double y, double i) { return compute_binomial_pmf(i, n, 0.1 + 0.8 * y / n); });
}

struct BetaShape {
    int a, b;

    // For integer a and b: the probability of at least a successes in a + b - 1 trials.
    double compute_cdf(double x) const {
        double sum = 0;
        for (int k = a; k < a + b; ++k) sum += compute_binomial_pmf(k, a + b - 1, x);
        return sum;
    }
};

// Vargas, Gutierrez and Hervas-Martinez (2022): a beta distribution's mass in K equal bins. The
// shapes are those that dlordinal tabulates for 3 to 14 classes; the upper half mirrors the lower.
ClassMatrix make_beta_targets(Index classes) {
    const std::vector<std::vector<BetaShape>> lower_halves = {
        {{1, 4}, {4, 4}},
        {{1, 6}, {6, 10}},
        {{1, 8}, {6, 14}, {12, 12}},
        {{1, 10}, {7, 20}, {15, 20}},
        {{1, 12}, {7, 26}, {16, 28}, {24, 24}},
        {{1, 14}, {7, 31}, {17, 37}, {27, 35}},
        {{1, 16}, {8, 40}, {18, 47}, {30, 47}, {40, 40}},
        {{1, 18}, {8, 45}, {19, 57}, {32, 59}, {45, 55}},
        {{1, 21}, {8, 51}, {20, 68}, {34, 73}, {48, 69}, {60, 60}},
        {{1, 23}, {8, 56}, {20, 76}, {35, 85}, {51, 85}, {65, 77}},
        {{1, 25}, {8, 61}, {20, 84}, {36, 98}, {53, 100}, {70, 95}, {84, 84}},
        {{1, 27}, {2, 17}, {5, 23}, {9, 27}, {13, 28}, {18, 28}, {23, 27}}};
    if (classes < 3 || classes > 14) {
        throw make_config_error("the beta target supports 3 to 14 classes, got {}", classes)
            .with_hint("Use the binomial target or a matrix.");
    }
    const auto k = static_cast<double>(classes);
    return make_class_matrix(classes, [&](double y, double i) {
        const bool mirrored = 2 * y > k - 1;
        const BetaShape shape = lower_halves[classes - 3][std::lround(mirrored ? k - 1 - y : y)];
        const double bin = mirrored ? k - 1 - i : i;
        return shape.compute_cdf((bin + 1) / k) - shape.compute_cdf(bin / k);
    });
}

// Vargas, Gutierrez, Barbero-Gomez and Hervas-Martinez (2023): a triangular distribution with mass
// alpha in each adjacent bin. The first and last classes have separate alphas.
ClassMatrix make_triangular_targets(Index classes) {
    constexpr double alpha = 0.01;
    const auto compute_end_alpha = [](double factor) {
        const double c = factor * factor * (1 - 2 * alpha) * (2 * alpha - std::sqrt(2 * alpha));
        return std::pow((1 - std::sqrt(1 - 4 * c)) / 2, 2);
    };
    const auto k = static_cast<double>(classes);
    return make_class_matrix(classes, [&](double y, double i) {
        const bool at_end = y == 0 || y == k - 1;
        const double neighbor_mass = at_end ? compute_end_alpha(y == 0 ? 1 : (k - 1) / k) : alpha;
        if (i == y) return 1 - (at_end ? 1 : 2) * neighbor_mass;
        return std::abs(i - y) == 1 ? neighbor_mass : 0;
    });
}

constexpr struct NamedTarget {
    const char* name;
    ClassMatrix (*make_matrix)(Index classes);
} targets[] = {{"one_hot", make_one_hot_targets},
               {"dldl", make_dldl_targets},
               {"sord", make_sord_targets},
               {"liu", make_liu_targets},
               {"binomial", make_binomial_targets},
               {"beta", make_beta_targets},
               {"triangular", make_triangular_targets}};

}  // namespace

ClassMatrix make_class_matrix(Index classes, const MatrixEntry& entry) {
    ClassMatrix matrix(classes, std::vector<double>(classes));
    for (Index y = 0; y < classes; ++y) {
        for (Index i = 0; i < classes; ++i) matrix[y][i] = entry(double(y), double(i));
    }
    return matrix;
}

std::vector<std::string> get_target_names() {
    return {std::from_range, std::views::transform(targets, &NamedTarget::name)};
}

ClassMatrix make_target_matrix(const OptionValue& target, Index classes) {
    if (const auto* matrix = std::get_if<ClassMatrix>(&target)) return normalize_rows(*matrix);
    const std::string& name = std::get<std::string>(target);
    for (const NamedTarget& entry : targets)
        if (entry.name == name) return normalize_rows(entry.make_matrix(classes));
    throw make_config_error("unknown target \"{}\"; expected {}", name,
                            join_alternatives(get_target_names()));
}

}  // namespace rung
