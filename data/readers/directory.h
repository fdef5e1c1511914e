// Directories of images.
#pragma once

#include "data/readers/sample_manifest.h"

namespace rung {

struct DirectoryContents {
    std::vector<std::string> files;  // both are sorted
    std::vector<std::string> directories;
    Index hidden_count = 0;  // hidden files, operating system metadata, pipes and devices
};

DirectoryContents read_directory(const std::filesystem::path& directory);

bool has_decodable_extension(const std::filesystem::path& name);

// All images in a directory tree, in order of path. Directories named train, val and test define
// splits, and the level below or above them defines labels.
struct ImageDirectory {
    std::filesystem::path path;
    std::vector<std::string> images;  // relative to `path`
    bool has_outer_splits = false;    // <split>/<class>/...
    bool has_inner_splits = false;    // <class>/<split>/...
    std::vector<std::string> diagnostics;

    // A manifest needs ten times the memory of `images`, so it can be built in chunks.
    SampleManifest make_manifest(Index first, Index count) const;
};

// `filter` is a pattern that the relative paths must match, or empty.
ImageDirectory scan_image_directory(const std::filesystem::path& path, const std::string& filter);

}  // namespace rung
