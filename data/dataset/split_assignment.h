// Splits are stratified and seeded, and never divide a group.
#pragma once

#include "data/dataset/sample_set.h"

namespace rung {

struct SplitOptions {
    std::uint64_t seed = 0;
    // With 2 or more folds, the test split depends only on the seed. The other samples are divided
    // into stratified folds, of which `fold_index` is the validation split.
    int fold_count = 0;
    int fold_index = 0;
    // Cross-validation: fold `fold_index` of all samples is the test split instead, and the
    // validation split is sampled from the other folds.
    bool rotates_test_split = false;
};

// Keeps the predefined splits, samples the missing ones from the training split, and reports that
// in `diagnostics`. An empty split is an invalid_data error.
std::vector<Split> assign_splits(const SampleSet& samples, const SplitOptions& options,
                                 std::vector<std::string>& diagnostics);

// Divides the training split into folds, and moves fold `options.fold_index` to `split`.
void select_fold(const SampleSet& samples, std::vector<Split>& splits, const SplitOptions& options,
                 Split split);

}  // namespace rung
