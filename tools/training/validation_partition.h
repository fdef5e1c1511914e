// Partitions the validation split into a model-selection set and a conformal calibration set.
//
// The coverage guarantee requires rows that are used for nothing else, so some validation groups
// are reserved for it, and the others select the epoch and calibrate the probabilities. An ensemble
// over folds does both on folds of the training split, so it can reserve every validation group.
#pragma once

#include "tools/config/resolved_config.h"

namespace rung {

struct ValidationPartition {
    std::vector<std::int32_t> selection_rows;  // empty for an ensemble over folds
    // One row per reserved group, since the rows of a group are not independent.
    std::vector<std::int32_t> conformal_rows;
};

// The functions in this file seed their random numbers with config.split.seed.
ValidationPartition partition_validation_split(const ResolvedConfig& config,
                                               const Dataset& dataset);

// A copy of `dataset` whose validation split is the member's model-selection set.
Dataset make_member_dataset(const ResolvedConfig& config, const Dataset& dataset,
                            const ValidationPartition& partition, Index member_index);

// Samples the training and validation splits, with at most one row per group.
std::vector<std::int32_t> sample_ood_reference_rows(const ResolvedConfig& config,
                                                    const Dataset& dataset);

}  // namespace rung
