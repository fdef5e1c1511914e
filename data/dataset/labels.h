// Encodes labels as class indices, and checks them. The labels of a predefined test split affect
// neither step, since they must not influence the model.
#pragma once

#include "data/dataset/sample_set.h"

namespace rung {

// Fits the schema's label encoder, and sets `samples.labels`.
void encode_labels(SampleSet& samples, const SampleManifest& manifest);

// Adds an error for each feature column that alone almost determines the label.
void detect_target_leakage(SampleSet& samples, int threads);

Error make_unknown_label_error(const std::string& location, std::string_view label,
                               const LabelEncoder& encoder);

}  // namespace rung
