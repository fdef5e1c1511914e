// Heuristics for the layout of a source: a table's header, and the data within a directory.
#pragma once

#include <filesystem>
#include <map>

#include "data/readers/data_options.h"
#include "data/schema/split.h"

namespace rung {

bool has_header_row(const std::filesystem::path& path, const DataOptions& options);

// Descends while a directory contains only one subdirectory, as an extracted archive often does.
std::filesystem::path find_data_directory(const std::filesystem::path& directory);

// The tables at the top of `directory` that list its images, and so take precedence over its
// subdirectories. Either empty or with Split::train. Omits the splits that `options` has paths for.
std::map<Split, std::filesystem::path> find_split_tables(const std::filesystem::path& directory,
                                                         const DataOptions& options);

}  // namespace rung
