// Dependent samples, such as a patient's two knees or two copies of one file, form a group. A group
// is in one split only; otherwise the test metrics would reward memorization.
#pragma once

#include "data/dataset/sample_set.h"

namespace rung {

// Sets `samples.groups` from the manifest. A group in several predefined splits is an error.
void assign_groups(SampleSet& samples, const SampleManifest& manifest);

// Merges the groups of byte-identical images. If their predefined splits differ, only the copies in
// the last split are used, which leaves the test split unchanged.
void merge_duplicate_images(SampleSet& samples);

// `first_members[i]` is the index of the first sample in sample i's set.
Index count_disjoint_sets(std::span<const std::int32_t> first_members);

}  // namespace rung
