#include <algorithm>

#include "data/readers/data_source.h"
#include "tools/cli/command.h"
#include "tools/evaluation/run_files.h"

namespace rung {
namespace {

namespace fs = std::filesystem;

void check_not_run_file(const fs::path& path) {
    std::error_code ignored;
    const fs::path file = fs::weakly_canonical(fs::absolute(path), ignored);
    const fs::path directory = file.parent_path();
    const auto has_file = [&](const char* name) { return fs::exists(directory / name, ignored); };
    // fs::equivalent covers case-insensitive file systems.
    const auto is_file = [&](const char* name) {
        return file.filename() == name || fs::equivalent(file, directory / name, ignored);
    };
    const bool is_run =
        has_file(checkpoint_file_name) || (has_file(split_file_name) && has_file(model_file_name));
    if (!is_run || !(is_file(checkpoint_file_name) || std::ranges::any_of(run_file_names, is_file)))
        return;
    throw make_argument_error(
        "{} is a result file of the run in {}; only training may overwrite it", path.string(),
        directory.string())
        .with_hint("Use a different output path.");
}

bool is_inside_directory(const fs::path& file, const fs::path& directory) {
    std::error_code error;
    const fs::path canonical_directory = fs::canonical(directory, error);
    return !error &&
           std::ranges::mismatch(canonical_directory, file).in1 == canonical_directory.end();
}

}  // namespace

void check_output_path(const fs::path& path, std::string_view extension,
                       const std::vector<fs::path>& inputs) {
    check_not_run_file(path);
    std::error_code error;
    const fs::path file = fs::canonical(path, error);
    if (error || !fs::is_regular_file(file)) return;
    const auto throw_overwrite_error = [&](const char* description) {
        throw make_argument_error("{} would overwrite {}", escape_control_characters(path.string()),
                                  description)
            .with_hint("Use a different output path.");
    };
    const bool is_text = detect_source_kind(file) == SourceKind::table;
    for (const fs::path& input : inputs) {
        if (fs::equivalent(file, input, error) || (!is_text && is_inside_directory(file, input))) {
            throw_overwrite_error("an input");
        }
    }
    // Such a file may be an image that an input table references, or another model.
    const std::string actual_extension = normalize_name(file.extension().string());
    if (actual_extension != extension &&
        (!is_text || actual_extension == ".safetensors" || actual_extension == ".html")) {
        throw_overwrite_error("an image, an archive, a model or a report");
    }
}

}  // namespace rung
