// Renders report.html for one run: a single page with inline SVG, and no script or external link.
#pragma once

#include <filesystem>
#include <string>

#include "tools/evaluation/run_files.h"

namespace rung {

// Reports are shared, so data that could identify a person is included only on request.
struct PrivacyOptions {
    bool names = false;  // file names or row numbers
    bool groups = false;
    bool thumbnails = false;
};

// Reads the files of a finished run. Groups and thumbnails also require its dataset.
std::string render_run_report(const std::filesystem::path& directory,
                              const PrivacyOptions& privacy = {}, int threads = 1);

}  // namespace rung
