// Detects the column or the path pattern that identifies dependent samples, such as a patient's.
#pragma once

#include "data/autodetect/column_profiles.h"
#include "data/readers/data_options.h"
#include "data/readers/sample_manifest.h"

namespace rung {

// Empty if there is none. `manifest` must have its labels.
FieldSelector detect_group_field(const SampleManifest& manifest,
                                 std::span<const ColumnProfile> profiles,
                                 const DataOptions& options);

}  // namespace rung
