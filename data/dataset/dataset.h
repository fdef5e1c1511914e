// `load_samples` reads and decodes the data once. `make_dataset` assigns the splits and fits the
// preprocessing to the training split, which is fast enough to repeat for each seed and fold.
#pragma once

#include "data/dataset/sample_set.h"
#include "data/dataset/split_assignment.h"

namespace rung {

struct Dataset {
    std::shared_ptr<const SampleSet> samples;
    DataSchema schema;
    std::vector<PreparedInputs> inputs;  // one per InputSpec of the schema, with a row per sample

    // One element per sample.
    std::vector<std::int32_t> labels;  // class indices
    std::vector<std::int32_t> groups;  // equal for samples that must be in one split
    std::vector<Split> splits;
    std::vector<std::uint64_t> hashes;  // of the input, without the label

    std::vector<std::string> diagnostics;  // the scale, what was inferred and what was excluded
    std::string split_description;         // one sentence on the grouping, for every result

    const LabelEncoder& get_label_encoder() const { return schema.preprocessing.label_encoder; }
    bool has_images() const { return schema.has_images(); }
    // For a model with one input.
    const PreparedInputs& get_input() const { return inputs.at(0); }
    std::vector<std::int32_t> get_split_indices(Split split) const;
    std::string get_sample_name(Index sample) const { return samples->get_sample_name(sample); }
};

// Thread-safe.
Dataset make_dataset(std::shared_ptr<const SampleSet> samples, const SplitOptions& options,
                     int threads = 1);

// For each sample, the index of the first sample with the same hash.
std::vector<std::int32_t> find_first_duplicates(std::span<const std::uint64_t> hashes);

// The contents of split.csv, which `read_split_csv` parses.
std::string format_split_csv(const Dataset& dataset);

}  // namespace rung
