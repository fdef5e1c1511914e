// Resolves the image names in a table to files. A name may lack its extension, use backslashes,
// differ in letter case, or be that of a TIFF or DICOM file that has a converted copy.
#pragma once

#include "data/readers/sample_manifest.h"

namespace rung {

// The column whose cells are image names, if any. `directory` is as in `resolve_image_paths`.
std::optional<Index> find_image_column(const Table& table, const std::filesystem::path& directory,
                                       const std::vector<std::string>& ignored_columns);

// Returns `manifest` with the names and images in `column` of its table. The files are in or below
// `directory`, or the table's directory if that is empty.
SampleManifest resolve_image_paths(SampleManifest manifest, Index column,
                                   const std::filesystem::path& directory);

}  // namespace rung
