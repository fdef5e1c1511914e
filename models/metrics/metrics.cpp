// Metrics of the grades are computed from the confusion matrix; the others in one pass over the
// probabilities.
#include "models/metrics/metrics.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <ranges>

#include "engine/core/error.h"
#include "engine/core/parallel.h"

namespace rung {
namespace {

struct ConfusionMatrix {
    const std::vector<std::vector<Index>>& cells;
    Index classes = std::ssize(cells);
    std::vector<double> label_counts = std::vector<double>(classes);
    std::vector<double> grade_counts = std::vector<double>(classes);
    double count = 0;

    explicit ConfusionMatrix(const std::vector<std::vector<Index>>& counts) : cells(counts) {
        for (Index y = 0; y < classes; ++y) {
            for (Index g = 0; g < classes; ++g) {
                label_counts[y] += static_cast<double>(cells[y][g]);
                grade_counts[g] += static_cast<double>(cells[y][g]);
            }
            count += label_counts[y];
        }
    }

    // The sum of term(true class, grade) over all rows.
    double sum_terms(auto term) const {
        double total = 0;
        for (Index y = 0; y < classes; ++y) {
            for (Index g = 0; g < classes; ++g)
                total += static_cast<double>(cells[y][g]) * term(y, g);
        }
        return total;
    }

    MetricValue average_terms(auto term) const { return compute_ratio(sum_terms(term), count); }
};

double compute_distance(Index y, Index g) { return static_cast<double>(std::abs(y - g)); }

// Cohen (1968): 1 minus the observed squared distance over that expected under independence.
MetricValue compute_quadratic_weighted_kappa(const ConfusionMatrix& confusion) {
    const auto square_distance = [](Index y, Index g) { return double((y - g) * (y - g)); };
    double expected = 0;
    for (Index y = 0; y < confusion.classes; ++y) {
        for (Index g = 0; g < confusion.classes; ++g)
            expected +=
                confusion.label_counts[y] * confusion.grade_counts[g] * square_distance(y, g);
    }
    const double observed = confusion.count * confusion.sum_terms(square_distance);
    return compute_ratio(expected - observed, expected);
}

// The average rank of the tied rows of each class, minus the mean of all ranks.
std::vector<double> compute_centered_ranks(const std::vector<double>& counts, double total) {
    std::vector<double> ranks;
    double cumulative = 0;
    for (const double count : counts) {
        ranks.push_back(cumulative + (count - total) / 2);
        cumulative += count;
    }
    return ranks;
}

MetricValue compute_spearman_correlation(const ConfusionMatrix& confusion) {
    const std::vector<double> a = compute_centered_ranks(confusion.label_counts, confusion.count);
    const std::vector<double> b = compute_centered_ranks(confusion.grade_counts, confusion.count);
    const double ab = confusion.sum_terms([&](Index y, Index g) { return a[y] * b[g]; });
    const double aa = confusion.sum_terms([&](Index y, Index) { return a[y] * a[y]; });
    const double bb = confusion.sum_terms([&](Index, Index g) { return b[g] * b[g]; });
    return compute_ratio(ab, std::sqrt(aa * bb));
}

ClassMetrics compute_class_metrics(const ConfusionMatrix& confusion, Index y) {
    const std::vector<Index>& row = confusion.cells[y];
    double errors = 0;
    for (Index g = 0; g < confusion.classes; ++g)
        errors += static_cast<double>(row[g]) * compute_distance(y, g);
    const auto correct_count = static_cast<double>(row[y]);
    return {.row_count = static_cast<Index>(confusion.label_counts[y]),
            .recall = compute_ratio(correct_count, confusion.label_counts[y]),
            .precision = compute_ratio(correct_count, confusion.grade_counts[y]),
            .mae = compute_ratio(errors, confusion.label_counts[y])};
}

// Averages over the classes that occur in the labels.
MetricValue compute_macro_mae(const std::vector<ClassMetrics>& per_class) {
    double sum = 0, present = 0;
    for (const ClassMetrics& class_metrics : per_class) {
        sum += class_metrics.mae.value_or(0);
        present += class_metrics.mae ? 1 : 0;
    }
    return compute_ratio(sum, present);
}

// sum_k (P_k - [y <= k])^2 over the K - 1 thresholds, where P is the cumulative sum of p.
double compute_ranked_probability_score(Probabilities p, Index label) {
    double score = 0, cumulative = 0;
    for (Index k = 0; k + 1 < std::ssize(p); ++k) {
        cumulative += p[k];
        score += std::pow(cumulative - (label <= k ? 1 : 0), 2);
    }
    return score;
}

// The index of `label` among the classes in descending probability. Ties go to the lower class.
Index compute_label_rank(Probabilities p, Index label) {
    Index rank = 0;
    for (Index i = 0; i < std::ssize(p); ++i)
        rank += p[i] > p[label] || (p[i] == p[label] && i < label) ? 1 : 0;
    return rank;
}

MetricEvaluator::RowTerms compute_row_terms(Probabilities p, Index label) {
    // A probability that underflowed to 0 gives an NLL of 87.3, not infinity.
    return {.nll = -std::log(double{std::max(p[label], std::numeric_limits<float>::min())}),
            .rps = compute_ranked_probability_score(p, label),
            .entropy = compute_entropy(p),
            .confidence = p[decode_grade(p, DecodingRule::mode)],
            .label_rank = compute_label_rank(p, label),
            .unimodal = is_unimodal(p)};
}

struct ProbabilitySums {
    static constexpr int bins = 10;

    double count = 0, unimodal = 0, nll = 0, rps = 0, top_2 = 0, top_3 = 0;
    double entropies[2] = {}, counts[2] = {};  // of the incorrect and of the correct rows
    // For each confidence bin: the sum of confidences minus the count of correct modes.
    double overconfidence[bins] = {};

    void add_row(const MetricEvaluator::RowTerms& row, bool is_correct) {
        ++count;
        unimodal += row.unimodal ? 1 : 0;
        nll += row.nll;
        rps += row.rps;
        top_2 += row.label_rank < 2 ? 1 : 0;
        top_3 += row.label_rank < 3 ? 1 : 0;
        entropies[is_correct] += row.entropy;
        ++counts[is_correct];

        const double bin = std::max(0.0, std::ceil(row.confidence * bins) - 1);
        overconfidence[int(std::min(bins - 1.0, bin))] += row.confidence - (row.label_rank == 0);
    }

    std::vector<NamedMetric> compute_metric_values() const {
        double gaps = 0;
        for (const double gap : overconfidence) gaps += std::abs(gap);
        return {
            {"unimodal", compute_ratio(unimodal, count)},
            {"entropy_ratio", compute_ratio(entropies[0] * counts[1], entropies[1] * counts[0])},
            {"nll", compute_ratio(nll, count)},
            {"ece", compute_ratio(gaps, count)},
            {"rps", compute_ratio(rps, count)},
            {"top_2", compute_ratio(top_2, count)},
            {"top_3", compute_ratio(top_3, count)}};
    }
};

void add_interval_metrics(const LabeledPredictions& predictions, std::span<const std::int32_t> rows,
                          Metrics& metrics) {
    const bool has_intervals = !predictions.intervals.empty();
    std::vector<double> covered(predictions.classes);
    double width = 0;
    for (std::size_t i = 0; has_intervals && i < rows.size(); ++i) {
        const ClassInterval interval = predictions.intervals[rows[i]];
        const std::int32_t label = predictions.labels[rows[i]];
        covered[label] += interval.contains(label) ? 1 : 0;
        width += interval.get_width();
    }
    for (Index y = 0; has_intervals && y < predictions.classes; ++y) {
        ClassMetrics& entry = metrics.per_class[y];
        entry.coverage = compute_ratio(covered[y], static_cast<double>(entry.row_count));
    }
    const double count = has_intervals ? static_cast<double>(rows.size()) : 0;
    const double all_covered = std::accumulate(covered.begin(), covered.end(), 0.0);
    metrics.values.push_back({"coverage", compute_ratio(all_covered, count)});
    metrics.values.push_back({"width", compute_ratio(width, count)});
}

}  // namespace

MetricValue compute_ratio(double numerator, double denominator) {
    const double value = numerator / denominator;
    return std::isfinite(value) ? MetricValue(value) : std::nullopt;
}

MetricValue Metrics::operator[](std::string_view name) const {
    for (const NamedMetric& metric : values)
        if (metric.name == name) return metric.value;
    throw make_internal_error("unknown metric name {}; expected one of {}", name,
                              std::views::transform(values, &NamedMetric::name));
}

MetricEvaluator::MetricEvaluator(const LabeledPredictions& predictions, int threads)
    : predictions_(predictions) {
    const auto& [classes, labels, grades, probabilities, intervals, extra_columns] = predictions;
    const Index rows = predictions.get_row_count();
    const auto check_size = [](const char* name, auto values, Index expected) {
        if (std::ssize(values) == expected) return;
        throw make_internal_error("compute_metrics: {} has {} elements, expected {}", name,
                                  values.size(), expected);
    };
    check_size("grades", grades, rows);
    if (!probabilities.empty()) check_size("probabilities", probabilities, rows * classes);
    if (!intervals.empty()) check_size("intervals", intervals, rows);
    for (Index row = 0; row < rows; ++row) {
        const auto [low, high] = std::minmax(labels[row], grades[row]);
        if (low >= 0 && high < classes) continue;
        throw make_internal_error("compute_metrics: class index {} at row {} is outside [0, {})",
                                  low < 0 ? low : high, row, classes);
    }
    constexpr Index block_rows = 1024;
    terms_.resize(probabilities.empty() ? 0 : rows);
    parallel_for(threads, ceil_div(std::ssize(terms_), block_rows), [&](Index block, int) {
        const Index end = std::min(rows, (block + 1) * block_rows);
        for (Index row = block * block_rows; row < end; ++row)
            terms_[row] = compute_row_terms(predictions.get_probabilities(row), labels[row]);
    });
}

Metrics MetricEvaluator::evaluate_all_rows() const {
    std::vector<std::int32_t> rows(predictions_.get_row_count());
    std::ranges::iota(rows, 0);
    return evaluate_rows(rows);
}

Metrics MetricEvaluator::evaluate_rows(std::span<const std::int32_t> rows) const {
    const auto& [classes, labels, grades, probabilities, intervals, extra_columns] = predictions_;
    Metrics metrics{.row_count = std::ssize(rows)};
    metrics.confusion.assign(classes, std::vector<Index>(classes));
    ProbabilitySums sums;
    for (std::size_t i = 0; i < rows.size(); ++i) {
        // The rows of a resample are accessed in random order.
        const std::int32_t row = rows[i];
        const std::int32_t prefetch_row = rows[std::min(i + 16, rows.size() - 1)];
        __builtin_prefetch(&labels[prefetch_row]);
        __builtin_prefetch(&grades[prefetch_row]);
        if (!terms_.empty()) __builtin_prefetch(&terms_[prefetch_row]);
        ++metrics.confusion[labels[row]][grades[row]];
        if (!terms_.empty()) sums.add_row(terms_[row], labels[row] == grades[row]);
    }

    const ConfusionMatrix confusion(metrics.confusion);
    for (Index y = 0; y < classes; ++y)
        metrics.per_class.push_back(compute_class_metrics(confusion, y));
    metrics.values = {
        {"mae", confusion.average_terms(compute_distance)},
        {"accuracy", confusion.average_terms([](Index y, Index g) { return y == g; })},
        {"one_off", confusion.average_terms([](Index y, Index g) { return std::abs(y - g) <= 1; })},
        {"qwk", compute_quadratic_weighted_kappa(confusion)},
        {"spearman", compute_spearman_correlation(confusion)},
        {"amae", compute_macro_mae(metrics.per_class)}};
    metrics.values.append_range(sums.compute_metric_values());
    add_interval_metrics(predictions_, rows, metrics);
    for (const auto& [name, values] : extra_columns) {
        double total = 0;
        for (const std::int32_t row : rows) total += values[row];
        metrics.values.push_back({name, compute_ratio(total, static_cast<double>(rows.size()))});
    }
    return metrics;
}

Metrics compute_metrics(Index classes, std::span<const std::int32_t> labels,
                        std::span<const std::int32_t> grades,
                        std::span<const float> probabilities) {
    return MetricEvaluator({classes, labels, grades, probabilities}).evaluate_all_rows();
}

}  // namespace rung
