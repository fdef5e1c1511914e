// Builds the final model from the trained members, and evaluates it.
#pragma once

#include "tools/training/member.h"
#include "tools/training/validation_partition.h"

namespace rung {

// Merges the members, calibrates the ensemble, and fits the conformal thresholds and the OOD
// detector. The test split is read only after all of these.
TrainingResult calibrate_and_evaluate(const TrainingContext& context, const Dataset& dataset,
                                      const ValidationPartition& partition,
                                      const std::vector<MemberResult>& members);

}  // namespace rung
