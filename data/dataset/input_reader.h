// Reads the inputs of `predict` and `evaluate` in chunks and in order, with the preprocessing that
// the model file stores.
#pragma once

#include <deque>
#include <map>

#include "data/dataset/input_sources.h"

namespace rung {

struct InputRow {
    std::string name;               // the image's path, or the row's number from 1
    std::string label;              // the class name, the text of an unknown label, or empty
    std::int32_t class_index = -1;  // -1 for a missing or unknown label
    std::optional<Split> split;     // if the source has a predefined split
    std::string group;              // if both the model and the source have groups
    std::uint64_t hash = 0;         // as in Dataset::hashes
};

// The inputs of a row in `errors` are zeros.
struct InputChunk : InputBatch {
    std::vector<InputRow> rows;
};

class InputReader {
public:
    // With `require_labels`, as for `evaluate`, a source without labels and an unknown label are
    // errors, and rows with a missing label are excluded and counted in the diagnostics.
    // `image_directory` is as in DataOptions.
    InputReader(const Preprocessing& preprocessing, const std::vector<DataSource>& sources,
                bool require_labels, int threads,
                const std::filesystem::path& image_directory = {});
    InputReader(const InputReader&) = delete;  // the sources refer to `preprocessing_`

    int get_thread_count() const { return threads_; }

    // Whether any source has labels. Valid before the first chunk.
    bool has_labels() const { return has_labels_; }

    // From 1 to `max_rows` rows, or none at the end. Tables are streamed.
    std::optional<InputChunk> read_chunk(Index max_rows);

    // What was skipped. Complete after the last chunk.
    std::vector<std::string> get_diagnostics() const;

private:
    std::vector<Index> append_rows(const SampleManifest& manifest, std::vector<InputRow>& rows);
    void open_table(const DataSource& source);
    void open_images(const DataSource& source, const std::filesystem::path& image_directory);
    void enqueue_images(Index min_count);
    std::optional<InputChunk> read_inputs(const ColumnTransformer& transformer, Index max_rows);
    std::optional<InputChunk> read_inputs(const ImageTransform& transform, Index max_rows);

    Preprocessing preprocessing_;
    bool require_labels_;
    int threads_;
    bool has_labels_ = false;
    // The sources that have rows left.
    std::deque<InputTable> tables_;
    std::deque<InputImages> image_sources_;
    // Listed and not yet decoded.
    std::deque<InputRow> image_rows_;
    std::deque<ImageSource> images_;

    std::vector<std::string> diagnostics_;
    Index unlabeled_count_ = 0;
    Index clipped_count_ = 0;
    std::map<std::string, Index> unknown_category_counts_;  // by column name
};

}  // namespace rung
