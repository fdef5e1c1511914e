// Training data before the splits are assigned: read, decoded, labeled, grouped and checked.
// Nothing here depends on a seed, and no input to a model depends on a predefined test split.
#pragma once

#include "data/dataset/image_loader.h"
#include "data/readers/data_options.h"
#include "data/transforms/preprocessing.h"

namespace rung {

// What loading infers from the data. The config is resolved from it.
struct DataSchema {
    // The caller's options with the inferred values set. Loading with them gives the same samples.
    DataOptions options;
    // The input transforms are fitted in a Dataset, and not in a SampleSet.
    Preprocessing preprocessing;

    bool has_images() const { return preprocessing.find_image_transform() != nullptr; }
    int get_class_count() const { return preprocessing.label_encoder.get_class_count(); }
};

struct SampleSet {
    DataSchema schema;
    std::string source_name;  // for messages

    // The classes, with any adjacent ones that only a predefined test split has; otherwise empty.
    std::vector<std::string> extended_classes;

    // One element per sample.
    std::vector<Index> rows;           // indices into the manifest, and so into `table`
    std::vector<std::int32_t> labels;  // -1 for an unknown label, which is an error
    std::vector<std::int32_t> groups;
    std::vector<std::string> group_names;  // from `make_group_key`; empty without groups
    std::vector<Split> splits;             // all `train` without a predefined split
    bool has_predefined_split = false;

    // The storage of a table input.
    Table table;
    std::vector<Index> feature_columns;        // the table's index of each feature column
    std::vector<std::vector<double>> numbers;  // ColumnProfile::values of each feature column

    // The storage of an image input.
    Tensor image_cache;
    std::vector<std::string> names;
    std::vector<std::filesystem::path> files;
    std::vector<ImageResult> images;

    std::string grouping;  // what defines a group, such as "column 'patient'"; may be empty
    std::vector<std::string> diagnostics;
    std::vector<Diagnostic> errors;  // each prevents training

    Index size() const { return std::ssize(rows); }
    const LabelEncoder& get_label_encoder() const { return schema.preprocessing.label_encoder; }
    // As in the output of `predict`: the image's path, or the row's number from 1.
    std::string get_sample_name(Index sample) const {
        return names.empty() ? std::to_string(table.get_row_number(rows[sample])) : names[sample];
    }
};

enum class DecodePolicy { never, unless_invalid, always };

// Continues after every recoverable error, and lists it in `errors`.
SampleSet read_samples(const DataOptions& options, const DataSource& source, DecodePolicy policy,
                       int threads);

// Throws the first error.
std::shared_ptr<const SampleSet> load_samples(const DataOptions& options, const DataSource& source,
                                              int threads);

}  // namespace rung
