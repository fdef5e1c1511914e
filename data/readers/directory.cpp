#include "data/readers/directory.h"

#include <unistd.h>

#include <algorithm>
#include <functional>
#include <map>
#include <set>

#include "data/codecs/image.h"
#include "data/codecs/registry.h"
#include "data/readers/diagnostics.h"
#include "data/readers/path_pattern.h"
#include "engine/core/files.h"

namespace rung {
namespace {

namespace fs = std::filesystem;

// Symbolic links may reach one directory by several paths, but n directories that all link to each
// other have n! acyclic paths.
constexpr Index max_visits_per_directory = 32;

bool is_hidden(const std::string& name) {
    return name.starts_with('.') || name == "__MACOSX" || name == "@eaDir";
}

// Scanners write files with no extension, or with a name such as 1.2.840.113619.
const ImageFormat* detect_file_format(const fs::path& file) {
    if (file.extension().string().find_first_not_of(".0123456789") != std::string::npos)
        return find_format_by_extension(file);
    std::error_code ignored;
    if (!fs::is_regular_file(file, ignored) || access(file.c_str(), R_OK) != 0) return nullptr;
    return find_format_by_signature(as_byte_view(map_file(file)));
}

struct DirectoryScanner {
    fs::path root;
    std::vector<std::string> images;  // relative to `root`
    Index skipped_count = 0;
    Index converted_count = 0;
    std::vector<fs::path> ancestors;  // canonical paths of the directories being visited
    std::map<fs::path, Index> visit_counts;

    void add_files(const fs::path& relative, const std::vector<std::string>& files) {
        std::set<fs::path> decodable_stems;
        for (const fs::path name : files)
            if (has_decodable_extension(name)) decodable_stems.insert(name.stem());
        for (const fs::path name : files) {
            const ImageFormat* format = detect_file_format(root / relative / name);
            if (format == nullptr) {
                ++skipped_count;
            } else if (!format->is_decodable() && decodable_stems.contains(name.stem())) {
                ++converted_count;
            } else {
                images.push_back((relative / name).string());
            }
        }
    }

    void visit_directory(const fs::path& relative) {
        std::error_code error;  // read_directory reports it
        const fs::path current = fs::canonical(root / relative, error);
        // A link to a directory that is being visited, or to one above it, is a cycle.
        const auto is_inside_current = [&](const fs::path& path) {
            return std::ranges::mismatch(current, path).in1 == current.end();
        };
        if (!error && std::ranges::any_of(ancestors, is_inside_current)) return;
        if (++visit_counts[current] > max_visits_per_directory) {
            throw make_data_error("symbolic links reach the directory {} by more than {} paths",
                                  get_source_name(current), max_visits_per_directory)
                .with_location(get_source_name(root))
                .with_hint("Remove the links.");
        }
        const DirectoryContents contents = read_directory(root / relative);
        ancestors.push_back(current);
        skipped_count += contents.hidden_count;
        add_files(relative, contents.files);
        for (const std::string& name : contents.directories) visit_directory(relative / name);
        ancestors.pop_back();
    }
};

// Removes the first directory from `path` and returns it. Empty for a bare file name.
std::string_view pop_directory(std::string_view& path) {
    const std::size_t slash = path.find('/');
    if (slash == std::string_view::npos) return {};
    const std::string_view directory = path.substr(0, slash);
    path.remove_prefix(slash + 1);
    return directory;
}

std::optional<Split> parse_path_split(std::string_view path) {
    return parse_split(pop_directory(path));
}

// Whether every path is <class>/<split>/..., with more than one split among them.
bool has_splits_in_classes(const std::vector<std::string>& paths) {
    std::set<std::optional<Split>> splits;
    for (std::string_view path : paths) {
        pop_directory(path);
        splits.insert(parse_path_split(path));
    }
    return splits.size() > 1 && !splits.contains(std::nullopt);
}

}  // namespace

DirectoryContents read_directory(const fs::path& directory) {
    DirectoryContents contents;
    std::error_code error;
    for (const fs::directory_entry& entry : fs::directory_iterator(directory, error)) {
        const std::string name = entry.path().filename().string();
        std::error_code ignored;  // a broken link is listed as a file, which is then unreadable
        // Opening a pipe or a device could block indefinitely.
        if (is_hidden(name) || (!entry.is_regular_file(ignored) && entry.is_other(ignored))) {
            ++contents.hidden_count;
        } else {
            (entry.is_directory(ignored) ? contents.directories : contents.files).push_back(name);
        }
    }
    if (error) {
        throw make_data_error("cannot list the directory: {}", error.message())
            .with_location(get_source_name(directory))
            .with_hint("Check the path and its permissions.");
    }
    std::ranges::sort(contents.files);
    std::ranges::sort(contents.directories);
    return contents;
}

bool has_decodable_extension(const fs::path& name) {
    const ImageFormat* format = find_format_by_extension(name);
    return format != nullptr && format->is_decodable();
}

ImageDirectory scan_image_directory(const fs::path& path, const std::string& filter) {
    DirectoryScanner scanner{path};
    scanner.visit_directory({});
    ImageDirectory result{path, std::move(scanner.images)};
    const std::string name = get_source_name(path);
    const auto report_skipped = [&](Index count, std::string_view noun, std::string_view reason) {
        report_count(result.diagnostics, count, noun, "Skipped {} in {}: {}.", name, reason);
    };
    report_skipped(scanner.skipped_count, "file", "hidden, or not an image");
    report_skipped(scanner.converted_count, "image", "a converted copy exists");
    if (!filter.empty()) {
        const PathPattern match_path = compile_pattern(filter, "data.image", false);
        const Index count = std::erase_if(result.images, std::not_fn(match_path));
        report_skipped(count, "image", "not matched by data.image");
    }
    if (result.images.empty()) {
        throw make_data_error("the directory contains 0 images; expected at least 1")
            .with_location(name)
            .with_hint("Use a directory of JPEG, PNG or BMP files, or the path of a table.");
    }
    // Next to "invalid", a directory "valid" is a class.
    result.has_outer_splits =
        std::ranges::contains(result.images, Split::train, parse_path_split) ||
        !std::ranges::contains(result.images, std::optional<Split>(), parse_path_split);
    result.has_inner_splits = !result.has_outer_splits && has_splits_in_classes(result.images);
    return result;
}

SampleManifest ImageDirectory::make_manifest(Index first, Index count) const {
    SampleManifest manifest{.path = path};
    if (first == 0) manifest.diagnostics = diagnostics;
    count = std::min(count, std::ssize(images) - first);
    std::vector<Split>& splits = manifest.splits;
    for (const std::string& relative : std::span(images).subspan(first, count)) {
        std::string_view suffix = relative;
        if (has_outer_splits)
            splits.push_back(parse_split(pop_directory(suffix)).value_or(Split::unused));
        manifest.labels.emplace_back(
            has_outer_splits && splits.back() == Split::unused ? "" : pop_directory(suffix));
        if (has_inner_splits) splits.push_back(parse_path_split(suffix).value_or(Split::unused));
        manifest.names.push_back((path / relative).string());
        manifest.images.push_back({path / relative, relative});
    }
    return manifest;
}

}  // namespace rung
