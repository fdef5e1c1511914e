// Groups are assigned greedily, largest first and otherwise in seeded order. Each goes to the
// partition p where it adds least to
//
//     sum over classes c of  n_pc^2 / (fraction_p N_c),
//
// with n_pc the partition's count of class c, and N_c the total count. The sum is minimal when each
// partition has its fraction of each class. For single samples this is Sainte-Lague apportionment.
#include "data/dataset/split_assignment.h"

#include <algorithm>
#include <cmath>

#include "data/readers/large_vector.h"
#include "engine/core/error.h"
#include "engine/core/random.h"

namespace rung {
namespace {

using Group = std::span<const std::int32_t>;

struct Partition {
    Split split;
    double fraction;
};

// A group is passed as the labels of its samples.
class StratifiedAssigner {
public:
    StratifiedAssigner(int class_count, Group all_labels, std::span<const Partition> partitions)
        : partitions_(partitions),
          any_class_(class_count),
          totals_(any_class_ + 1),
          counts_(partitions.size(), totals_),
          pending_(totals_) {
        add_labels(all_labels, totals_);
    }

    // Returns the partition's index.
    int assign_group(Group labels) {
        int best = 0;
        double min_cost = HUGE_VAL;
        for (int p = 0; p < std::ssize(partitions_); ++p) {
            const double cost = compute_cost(labels, counts_[p]) / partitions_[p].fraction;
            if (cost < min_cost) {
                best = p;
                min_cost = cost;
            }
        }
        add_labels(labels, counts_[best]);
        return best;
    }

private:
    void add_labels(Group labels, std::vector<double>& counts) const {
        for (const std::int32_t label : labels) ++counts[label];
        counts[any_class_] += double(labels.size());
    }

    // Each sample increases n^2 by 2 n + 1.
    double compute_cost(Group labels, const std::vector<double>& counts) {
        const auto compute_term = [&](std::int32_t c) { return (2 * counts[c] + 1) / totals_[c]; };
        if (labels.size() == 1) return compute_term(labels[0]) + compute_term(any_class_);
        double cost = 0;
        for (const std::int32_t label : labels) {
            for (const std::int32_t c : {label, any_class_})
                cost += (2 * (counts[c] + pending_[c]++) + 1) / totals_[c];
        }
        for (const std::int32_t label : labels) pending_[label] = 0;
        pending_[any_class_] = 0;
        return cost;
    }

    std::span<const Partition> partitions_;
    std::int32_t any_class_;  // an extra class of all samples, which balances the partitions' sizes
    std::vector<double> totals_;
    std::vector<std::vector<double>> counts_;
    std::vector<double> pending_;
};

std::vector<std::int32_t> sort_training_by_group(const SampleSet& samples,
                                                 const std::vector<Split>& splits) {
    std::vector<std::int32_t> members;
    members.reserve(samples.size());
    for (std::int32_t sample = 0; sample < samples.size(); ++sample)
        if (splits[sample] == Split::train) members.push_back(sample);
    const auto get_group = [&](std::int32_t sample) { return samples.groups[sample]; };
    if (!std::ranges::is_sorted(members, {}, get_group))
        std::ranges::stable_sort(members, {}, get_group);
    return members;
}

std::vector<Group> slice_groups(const SampleSet& samples, Group members) {
    std::vector<Group> groups;
    reserve_with_huge_pages(groups, std::ssize(members));
    for (std::size_t start = 0, end = 1; start < members.size(); ++end) {
        if (end < members.size() && samples.groups[members[end]] == samples.groups[members[start]])
            continue;
        groups.push_back(members.subspan(start, end - start));
        start = end;
    }
    return groups;
}

// With few groups a partition may be empty. It gets the smallest group of one that has several.
void fill_empty_partitions(std::vector<int>& assignments, Index partition_count) {
    std::vector<Index> sizes(partition_count);
    for (const int p : assignments) ++sizes[p];
    for (int p = 0; p < partition_count; ++p) {
        if (sizes[p] > 0) continue;
        int& assignment = *std::find_if(assignments.rbegin(), assignments.rend(),
                                        [&](int other) { return sizes[other] > 1; });
        --sizes[assignment];
        ++sizes[assignment = p];
    }
}

void partition_training_split(const SampleSet& samples, std::vector<Split>& splits,
                              const std::vector<Partition>& partitions, Random random) {
    const std::vector<std::int32_t> members = sort_training_by_group(samples, splits);
    std::vector<Group> groups = slice_groups(samples, members);
    const Index count = std::ssize(members);
    const bool has_enough_groups = groups.size() >= partitions.size();
    for (const auto& [split, fraction] : partitions) {
        if (fraction * double(count) >= 0.5 && has_enough_groups) continue;
        throw make_data_error(
            "the {} split would be empty, with a fraction {:.3g} of {} in {}; expected at least 1 "
            "sample",
            to_string(has_enough_groups ? split : partitions.back().split), std::max(fraction, 0.0),
            format_count(count, "sample"), format_count(std::ssize(groups), "group"))
            .with_location(samples.source_name)
            .with_hint("Add data, or change data.split{}.",
                       samples.grouping.empty() ? "" : " or data.group");
    }
    random.shuffle(std::span(groups));
    if (std::ssize(groups) < count)
        std::ranges::stable_sort(groups, std::greater(), std::ranges::size);
    // Gathered in advance, since the assigner would stall on each of these random accesses.
    std::vector<std::int32_t> labels;
    labels.reserve(count);
    for (const Group& group : groups)
        for (const std::int32_t sample : group) labels.push_back(samples.labels[sample]);
    StratifiedAssigner assigner(samples.schema.get_class_count(), labels, partitions);
    std::vector<int> assignments;
    assignments.reserve(groups.size());
    for (Group remaining = labels; const Group& group : groups) {
        assignments.push_back(assigner.assign_group(remaining.first(group.size())));
        remaining = remaining.subspan(group.size());
    }
    fill_empty_partitions(assignments, std::ssize(partitions));
    for (std::size_t i = 0; i < groups.size(); ++i)
        for (const std::int32_t sample : groups[i])
            splits[sample] = partitions[assignments[i]].split;
}

void sample_missing_splits(const SampleSet& samples, std::vector<Split>& splits, std::uint64_t seed,
                           std::vector<std::string>& diagnostics) {
    const auto fractions = samples.schema.options.split_fractions.value_or(SplitFractions{});
    std::vector<Partition> partitions = {{Split::train, 1}};
    for (const Split split : {Split::test, Split::validation}) {
        if (std::ranges::contains(splits, split)) continue;
        const double fraction = split == Split::test ? fractions.test : fractions.validation;
        partitions.push_back({split, fraction});
        partitions[0].fraction -= fraction;
        if (!samples.has_predefined_split) continue;
        diagnostics.push_back(format_text(
            "The data has no {} split, so {:.3g}% of the training samples were moved to it.",
            to_string(split), 100 * fraction));
    }
    if (partitions.size() > 1)
        partition_training_split(samples, splits, partitions, Random(seed).derive_stream("split"));
}

}  // namespace

void select_fold(const SampleSet& samples, std::vector<Split>& splits, const SplitOptions& options,
                 Split split) {
    std::vector<Partition> folds(options.fold_count, {Split::train, 1.0 / options.fold_count});
    folds.at(options.fold_index).split = split;
    partition_training_split(samples, splits, folds, Random(options.seed).derive_stream("folds"));
}

std::vector<Split> assign_splits(const SampleSet& samples, const SplitOptions& options,
                                 std::vector<std::string>& diagnostics) {
    std::vector<Split> splits = samples.splits;
    if (!std::ranges::contains(splits, Split::train)) {
        throw make_data_error(
            "the train split has 0 images that are readable and in no other split; expected at "
            "least 1")
            .with_location(samples.source_name);
    }
    if (options.fold_count > 1 && options.rotates_test_split) {
        for (Split& split : splits) split = split == Split::unused ? split : Split::train;
        select_fold(samples, splits, options, Split::test);
    }
    sample_missing_splits(samples, splits, options.seed, diagnostics);
    if (options.fold_count > 1 && !options.rotates_test_split) {
        std::ranges::replace(splits, Split::validation, Split::train);
        select_fold(samples, splits, options, Split::validation);
    }
    return splits;
}

}  // namespace rung
