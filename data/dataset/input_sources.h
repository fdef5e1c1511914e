// Opens the sources of `predict` and `evaluate` with the source schema of the model.
#pragma once

#include "data/readers/directory.h"
#include "data/readers/table_reader.h"
#include "data/transforms/preprocessing.h"

namespace rung {

// A table that is read in chunks, with the column names that it had in training.
class InputTable {
public:
    InputTable(const DataSource& source, const Preprocessing& preprocessing);

    const Table& get_schema() const { return schema_; }
    bool has_labels() const;
    // With labels, groups and splits if the table has them. Empty at the end.
    SampleManifest read_rows(Index max_rows);

private:
    Table read_table_rows(Index max_rows);

    SourceSchema source_schema_;
    Table schema_;                       // with no rows
    std::optional<TableReader> reader_;  // for a file
    std::vector<CsvRow> records_;        // for a table in memory
};

// An image file, a directory, an image array or a table of paths. A directory is read in chunks.
class InputImages {
public:
    // If `is_filtered`, a directory omits the images that do not match the training pattern in
    // `data.image`, such as masks. `preprocessing` must outlive this object.
    InputImages(const DataSource& source, const Preprocessing& preprocessing,
                const std::filesystem::path& image_directory, bool is_filtered);
    // One file that failed to open.
    InputImages(const std::filesystem::path& path, const Diagnostic& error,
                const Preprocessing& preprocessing);

    bool has_labels() const { return label_source_ != LabelSource::none; }
    // With labels, groups and splits if the source has them. Empty at the end.
    SampleManifest read_chunk();

private:
    enum class LabelSource { none, manifest, pattern };

    void detect_label_source(const SampleManifest& chunk);

    const Preprocessing& preprocessing_;
    ImageDirectory directory_;
    Index next_index_ = 0;     // into its images
    SampleManifest manifest_;  // of any other source
    LabelSource label_source_ = LabelSource::none;
};

}  // namespace rung
