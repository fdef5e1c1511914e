// The samples of a source, before any image is decoded. Training and prediction share it.
#pragma once

#include <expected>

#include "data/readers/data_source.h"
#include "data/schema/source_schema.h"
#include "data/schema/split.h"
#include "engine/core/diagnostic.h"

namespace rung {

struct ImageSource {
    std::expected<std::filesystem::path, Diagnostic> file;  // or why a name matches no single file
    std::string relative_path;                              // patterns match it; forward slashes
    Tensor pixels;                                          // of an image in an array
};

struct SampleManifest {
    std::filesystem::path path;  // or the name of data in memory
    // Each of these is empty, or has one element per sample.
    std::vector<std::string> names;   // of images
    std::vector<std::string> labels;  // an empty string is a missing label
    std::vector<std::string> groups;
    std::vector<Split> splits;
    std::vector<ImageSource> images;

    std::vector<std::string> diagnostics;
    std::optional<Table> table;  // with one row per sample

    Index size() const { return table ? table->get_row_count() : std::ssize(names); }
    bool has_image_paths() const { return !images.empty() && !images[0].pixels; }
    // The image's path, or the row's number from 1.
    std::string get_sample_name(Index sample) const;
    // For messages: the table's line, the image's path, or its number in the array.
    std::string format_location(Index sample) const;
};

inline SampleManifest list_rows(Table table) {
    return {.path = table.path, .diagnostics = table.diagnostics, .table = std::move(table)};
}

// The cells of a column or the matches of a pattern. Missing values become empty strings, and
// decimal commas become points. `key` is the config key to name in errors.
std::vector<std::string> read_field(const SampleManifest& manifest, const FieldSelector& field,
                                    const std::string& key);

}  // namespace rung
