#include "tools/training/validation_partition.h"

#include <unordered_set>

#include "data/dataset/split_assignment.h"
#include "engine/core/error.h"
#include "engine/core/random.h"

namespace rung {
namespace {

using RowList = std::vector<std::int32_t>;

// More rows would increase the model's size and the run time, with a negligible gain in precision.
constexpr std::size_t max_conformal_rows = 10'000, max_ood_rows = 4000, max_ood_images = 1000;

// The second shuffle makes a group's position independent of its size.
RowList sample_one_row_per_group(const Dataset& dataset, RowList rows, Random random) {
    random.shuffle(std::span(rows));
    std::unordered_set<std::int32_t> seen_groups;
    RowList sampled;
    for (const std::int32_t row : rows) {
        if (seen_groups.insert(dataset.groups[row]).second) sampled.push_back(row);
    }
    random.shuffle(std::span(sampled));
    return sampled;
}

RowList truncate_and_sort(RowList rows, std::size_t max_size) {
    rows.resize(std::min(max_size, rows.size()));
    std::ranges::sort(rows);
    return rows;
}

}  // namespace

ValidationPartition partition_validation_split(const ResolvedConfig& config,
                                               const Dataset& dataset) {
    RowList rows = dataset.get_split_indices(Split::validation);
    const Random random = Random(config.split.seed).derive_stream("intervals");
    const RowList candidates = sample_one_row_per_group(dataset, rows, random);
    if (config.ensemble.has_folds()) return {{}, truncate_and_sort(candidates, max_conformal_rows)};

    const auto count = std::size_t(config.intervals.conformal_fraction * double(candidates.size()));
    RowList conformal_rows = truncate_and_sort(candidates, std::min(count, max_conformal_rows));
    std::unordered_set<std::int32_t> reserved_groups;
    for (const std::int32_t row : conformal_rows) reserved_groups.insert(dataset.groups[row]);
    std::erase_if(rows, [&](auto row) { return reserved_groups.contains(dataset.groups[row]); });
    return {std::move(rows), std::move(conformal_rows)};
}

Dataset make_member_dataset(const ResolvedConfig& config, const Dataset& dataset,
                            const ValidationPartition& partition, Index member_index) {
    Dataset result = dataset;
    std::ranges::replace(result.splits, Split::validation, Split::unused);
    for (const std::int32_t row : partition.selection_rows) result.splits[row] = Split::validation;
    if (!config.ensemble.has_folds()) return result;

    SplitOptions fold{config.split.seed, int(config.ensemble.member_count), int(member_index)};
    try {
        select_fold(*dataset.samples, result.splits, fold, Split::validation);
    } catch (const Error& error) {
        if (!error.is_user_error()) throw;
        throw make_config_error(
            "ensemble.members is {}, but the training split is too small; expected at least 1 "
            "group per fold",
            fold.fold_count)
            .with_location(config.file.string())
            .with_hint("Reduce ensemble.members, or set ensemble.over=seeds.");
    }
    return result;
}

RowList sample_ood_reference_rows(const ResolvedConfig& config, const Dataset& dataset) {
    RowList rows = dataset.get_split_indices(Split::train);
    rows.append_range(dataset.get_split_indices(Split::validation));
    const Random random = Random(config.split.seed).derive_stream("typical");
    // With fewer groups, the Mahalanobis distance needs several rows per group.
    constexpr std::size_t min_group_count = 20;
    RowList sampled = sample_one_row_per_group(dataset, rows, random);
    if (sampled.size() < min_group_count) {
        sampled = rows;
        random.derive_stream("rows").shuffle(std::span(sampled));
    }
    return truncate_and_sort(sampled, dataset.has_images() ? max_ood_images : max_ood_rows);
}

}  // namespace rung
