#include "models/metrics/confidence_intervals.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <map>
#include <memory>
#include <numbers>
#include <numeric>
#include <ranges>

#include "engine/core/parallel.h"
#include "engine/core/random.h"

namespace rung {
namespace {

using Group = std::span<const std::int32_t>;

// A stable most-significant-digit radix sort by integer keys: it buckets the items by the highest
// bits in which their keys differ, and recurses. On a million items it is several times faster than
// a comparison sort, which mispredicts half of its branches.
// `scratch` has capacity for items.size() items, and key(item) returns a std::uint64_t.
template <class Item, class Key>
void sort_by_key(std::span<Item> items, Item* scratch, const Key& key) {
    constexpr std::size_t insertion_sort_limit = 24;
    constexpr int max_bits = 12;
    if (items.size() > insertion_sort_limit) {
        std::uint64_t min_key = UINT64_MAX;
        std::uint64_t max_key = 0;
        for (const Item& item : items) {
            min_key = std::min<std::uint64_t>(min_key, key(item));
            max_key = std::max<std::uint64_t>(max_key, key(item));
        }
        if (min_key == max_key) return;
        const int bits = std::min<int>(max_bits, std::bit_width(items.size()));
        const int shift = std::max(0, int(std::bit_width(max_key - min_key)) - bits);
        const auto get_bucket = [&](const Item& item) { return (key(item) - min_key) >> shift; };
        std::vector<std::uint32_t> offsets((std::size_t{1} << bits) + 1);
        for (const Item& item : items) ++offsets[get_bucket(item) + 1];
        std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
        for (const Item& item : items) scratch[offsets[get_bucket(item)]++] = item;
        std::copy_n(scratch, items.size(), items.begin());
        std::uint32_t first = 0;
        for (const std::uint32_t end : offsets) {
            if (end - first > insertion_sort_limit)
                sort_by_key(items.subspan(first, end - first), scratch, key);
            first = end;
        }
    }
    // Insertion sort: each item is within insertion_sort_limit of its final index.
    for (std::size_t i = 1; i < items.size(); ++i) {
        for (std::size_t j = i; j > 0 && key(items[j]) < key(items[j - 1]); --j)
            std::swap(items[j], items[j - 1]);
    }
}

// A row's score, with its binary label in the lowest bit. Non-negative doubles have the order of
// their bit patterns, and their sign bit is unused.
using ScoredLabel = std::uint64_t;

ScoredLabel pack_scored_label(double score, bool positive) {
    return std::bit_cast<std::uint64_t>(score) << 1 | (positive ? 1 : 0);
}

// The normalized Mann-Whitney U: P(positive score > negative score), with ties counted as 1/2.
MetricValue compute_auc(std::span<ScoredLabel> scored, ScoredLabel* scratch) {
    sort_by_key(scored, scratch, [](ScoredLabel row) { return row; });
    Index doubled_u = 0, negatives = 0;
    Index below = 0;  // negatives with a strictly lower score than row i
    for (std::size_t i = 0; i < scored.size(); ++i) {
        if (i > 0 && scored[i] >> 1 != scored[i - 1] >> 1) below = negatives;
        const auto positive = static_cast<Index>(scored[i] & 1);
        doubled_u += positive * (below + negatives);
        negatives += 1 - positive;
    }
    const Index positives = std::ssize(scored) - negatives;
    return compute_ratio(double(doubled_u), 2 * double(negatives) * double(positives));
}

// Each thread sorts the rows of one threshold at a time, in descending order of thresholds.
void add_auc_values(std::vector<ThresholdMetrics>& thresholds,
                    const LabeledPredictions& predictions, int threads) {
    constexpr Index block_rows = 4096;
    const Index rows = predictions.get_row_count();
    const Index batch_size = std::min<Index>({threads, std::ssize(thresholds), 8});
    const auto buffer = std::make_unique_for_overwrite<ScoredLabel[]>(2 * batch_size * rows);
    std::vector<double> at_least(rows);  // P(y >= threshold)
    for (Index top = predictions.classes - 1; top > 0; top -= batch_size) {
        const Index count = std::min(batch_size, top);
        parallel_for(threads, ceil_div(rows, block_rows), [&](Index block, int) {
            const Index end = std::min(rows, (block + 1) * block_rows);
            for (Index row = block * block_rows; row < end; ++row) {
                for (Index i = 0; i < count; ++i) {
                    at_least[row] += predictions.get_probabilities(row)[top - i];
                    buffer[i * rows + row] =
                        pack_scored_label(at_least[row], predictions.labels[row] >= top - i);
                }
            }
        });
        parallel_for(threads, count, [&](Index i, int) {
            thresholds[top - i - 1].auc =
                compute_auc(std::span(&buffer[i * rows], rows), &buffer[(batch_size + i) * rows]);
        });
    }
}

std::vector<ThresholdMetrics> compute_threshold_metrics(const LabeledPredictions& predictions,
                                                        int threads) {
    // The row count of each class as the label, as the grade, and as the minimum of the two.
    std::vector<std::array<double, 3>> counts(predictions.classes);
    for (Index row = 0; row < predictions.get_row_count(); ++row) {
        ++counts[predictions.labels[row]][0];
        ++counts[predictions.grades[row]][1];
        ++counts[std::min(predictions.labels[row], predictions.grades[row])][2];
    }
    std::vector<ThresholdMetrics> thresholds(predictions.classes - 1);
    double positive = 0, predicted_positive = 0, true_positive = 0;
    for (Index threshold = predictions.classes - 1; threshold > 0; --threshold) {
        positive += counts[threshold][0];
        predicted_positive += counts[threshold][1];
        true_positive += counts[threshold][2];
        const double negative = static_cast<double>(predictions.get_row_count()) - positive;
        const double true_negative = negative - (predicted_positive - true_positive);
        thresholds[threshold - 1] = {compute_ratio(true_positive, positive),
                                     compute_ratio(true_negative, negative)};
    }
    if (!predictions.probabilities.empty()) add_auc_values(thresholds, predictions, threads);
    return thresholds;
}

// Row indices stored contiguously per group, with groups in order of first occurrence.
class RowGroups {
public:
    RowGroups() = default;
    RowGroups(std::vector<std::int32_t> order, std::span<const std::int32_t> group_ids)
        : rows_(std::move(order)) {
        if (group_ids.empty()) return;
        std::vector<std::int32_t> group_indices(std::ranges::max(group_ids) + 1, -1);
        std::vector<std::int32_t> sizes;
        for (const std::int32_t row : rows_) {
            std::int32_t& group_index = group_indices[group_ids[row]];
            if (group_index < 0) group_index = static_cast<std::int32_t>(sizes.size());
            sizes.resize(std::max<std::size_t>(sizes.size(), group_index + 1));
            ++sizes[group_index];
        }
        if (sizes.size() == rows_.size()) return;
        ends_.resize(sizes.size());
        std::exclusive_scan(sizes.begin(), sizes.end(), ends_.begin(), 0);
        for (const std::int32_t row : std::vector(rows_))
            rows_[ends_[group_indices[group_ids[row]]]++] = row;
    }

    Index size() const { return std::ssize(ends_.empty() ? rows_ : ends_); }
    Group operator[](Index i) const {
        if (ends_.empty()) return {&rows_[i], 1};
        return {rows_.data() + (i == 0 ? 0 : ends_[i - 1]), rows_.data() + ends_[i]};
    }

private:
    std::vector<std::int32_t> rows_;
    std::vector<std::int32_t> ends_;  // empty if each row is a group
};

// Orders the rows by their values, so that the resamples do not depend on the input order.
std::vector<std::int32_t> sort_rows_by_content(const LabeledPredictions& predictions) {
    struct KeyedRow {
        std::uint64_t key;
        std::int32_t row;
    };
    const Index rows = predictions.get_row_count();
    const auto keyed = std::make_unique_for_overwrite<KeyedRow[]>(2 * rows);
    for (std::int32_t row = 0; row < rows; ++row) {
        const Index grade = predictions.grades[row];
        const float confidence =
            predictions.probabilities.empty() ? 0 : predictions.get_probabilities(row)[grade];
        const std::uint64_t cell = predictions.labels[row] * predictions.classes + grade;
        keyed[row] = {cell << 31 | std::bit_cast<std::uint32_t>(std::abs(confidence)), row};
    }
    sort_by_key(std::span(&keyed[0], rows), &keyed[rows], [](KeyedRow row) { return row.key; });
    std::vector<std::int32_t> order(rows);
    for (Index i = 0; i < rows; ++i) order[i] = keyed[i].row;
    return order;
}

// Efron's percentile bootstrap: the central 95% of each metric over resamples of entire groups. For
// a large group count n, a resample draws m < n groups, and the interval is scaled by sqrt(m / n).
void add_confidence_intervals(Metrics& metrics, const MetricEvaluator& evaluator,
                              const RowGroups& groups, int threads) {
    if (groups.size() < 2) return;
    const Index draws = std::min<Index>(groups.size(), 20'000);
    const double width_scale = std::sqrt(double(draws) / double(groups.size()));
    // Large sets get fewer resamples. Their intervals are narrow, so the Monte Carlo error is too.
    const auto cells = std::ssize(metrics.confusion) * std::ssize(metrics.confusion);
    const Index resamples = std::clamp<Index>(10'000'000 / (metrics.row_count + cells), 100, 1000);
    // Each resample uses a disjoint segment of one random stream.
    std::vector<Random> generators;
    for (Random random(0); std::ssize(generators) < resamples;) {
        generators.push_back(random);
        for (Index i = 0; i < draws; ++i) random.next_uint64();
    }
    std::vector<std::vector<NamedMetric>> resampled(resamples);
    parallel_for(threads, resamples, [&](Index resample, int) {
        Random random = generators[resample];
        std::vector<std::int32_t> rows;
        for (Index i = 0; i < draws; ++i)
            for (const auto row : groups[random.next_index(groups.size())]) rows.push_back(row);
        resampled[resample] = evaluator.evaluate_rows(rows).values;
    });
    for (auto&& [i, metric] : std::views::enumerate(metrics.values)) {
        std::vector<double> samples;
        for (const std::vector<NamedMetric>& values : resampled)
            if (values[i].value) samples.push_back(*values[i].value);
        if (!metric.value || 2 * std::ssize(samples) < resamples) continue;
        std::ranges::sort(samples);
        const std::size_t tail = samples.size() / 40;
        const auto get_bound = [&](std::size_t rank) {
            if (draws == groups.size()) return samples[rank];
            return *metric.value + width_scale * (samples[rank] - samples[samples.size() / 2]);
        };
        metric.confidence_interval = {get_bound(tail), get_bound(samples.size() - 1 - tail)};
    }
}

// The value of each metric for the constant grade or distribution that is optimal on these rows.
void add_constant_baselines(Metrics& metrics) {
    std::vector<double> fractions;
    for (const ClassMetrics& entry : metrics.per_class)
        fractions.push_back(double(entry.row_count) / double(metrics.row_count));
    const auto present = double(std::ssize(fractions) - std::ranges::count(fractions, 0));
    std::map<std::string, double> best = {{"mae", HUGE_VAL}, {"amae", HUGE_VAL}, {"qwk", 0}};
    double cumulative = 0;
    for (const auto [constant, fraction] : std::views::enumerate(fractions)) {
        double mae = 0, amae = 0, one_off = 0;
        for (Index y = 0; y < std::ssize(fractions); ++y) {
            const auto distance = static_cast<double>(std::abs(y - constant));
            mae += fractions[y] * distance;
            amae += fractions[y] > 0 ? distance / present : 0;
            one_off += distance <= 1 ? fractions[y] : 0;
        }
        best["mae"] = std::min(best["mae"], mae);
        best["amae"] = std::min(best["amae"], amae);
        best["one_off"] = std::max(best["one_off"], one_off);
        best["accuracy"] = std::max(best["accuracy"], fraction);
        best["nll"] -= fraction > 0 ? fraction * std::log(fraction) : 0;
        cumulative += fraction;
        best["rps"] += std::max(0.0, cumulative * (1 - cumulative));
    }
    for (NamedMetric& metric : metrics.values)
        if (metric.value && best.contains(metric.name))
            metric.constant_baseline = best[metric.name];
}

// Under correct probabilities, the row count of a class minus the sum of its probabilities has mean
// 0 and variance sum p (1 - p). Rare classes and dependent rows can be overdispersed, so the
// empirical variance over groups is used if it is larger.
void add_class_fraction_tests(Metrics& metrics, const LabeledPredictions& predictions,
                              const RowGroups& groups) {
    constexpr double significance_level = 0.01;  // family-wise, with Bonferroni correction
    constexpr double min_gap = 0.02;  // with many rows, even a negligible gap is significant
    const auto rows = static_cast<double>(predictions.get_row_count());
    struct ClassSums {
        double expected = 0, model_variance = 0, empirical_variance = 0;
    };
    std::vector<ClassSums> class_sums(predictions.classes);
    for (Index group_index = 0; group_index < groups.size(); ++group_index) {
        const Group group = groups[group_index];
        for (Index label = 0; label < predictions.classes; ++label) {
            ClassSums& sums = class_sums[label];
            double residual = 0;
            for (const std::int32_t row : group) {
                const double p = predictions.get_probabilities(row)[label];
                sums.expected += p;
                sums.model_variance += p * (1 - p);
                residual += (predictions.labels[row] == label ? 1 : 0) - p;
            }
            sums.empirical_variance += residual * residual;
        }
    }
    for (Index label = 0; label < predictions.classes; ++label) {
        const auto [expected, model_variance, empirical_variance] = class_sums[label];
        ClassMetrics& class_metrics = metrics.per_class[label];
        const double gap = std::abs(static_cast<double>(class_metrics.row_count) - expected);
        const double z = gap / std::sqrt(std::max(model_variance, empirical_variance));
        const double p_value = std::erfc(z / std::numbers::sqrt2);
        class_metrics.predicted_fraction = expected / rows;
        const bool is_significant = p_value * double(predictions.classes) < significance_level;
        class_metrics.has_fraction_mismatch = gap >= min_gap * rows && is_significant;
    }
}

}  // namespace

Metrics compute_metrics_with_intervals(const LabeledPredictions& predictions,
                                       std::span<const std::int32_t> groups, int threads) {
    const MetricEvaluator evaluator(predictions, threads);
    if (predictions.get_row_count() == 0) return evaluator.evaluate_all_rows();
    Metrics metrics;
    RowGroups bootstrap_groups;
    parallel_for(threads, 2, [&](Index task, int) {
        if (task == 0) {
            bootstrap_groups = {sort_rows_by_content(predictions), groups};
            return;
        }
        metrics = evaluator.evaluate_all_rows();
        std::vector<std::int32_t> in_order(predictions.get_row_count());
        std::ranges::iota(in_order, 0);
        if (!predictions.probabilities.empty())
            add_class_fraction_tests(metrics, predictions, {std::move(in_order), groups});
    });
    metrics.per_threshold = compute_threshold_metrics(predictions, threads);
    add_constant_baselines(metrics);
    add_confidence_intervals(metrics, evaluator, bootstrap_groups, threads);
    return metrics;
}

}  // namespace rung
