#include "data/autodetect/image_paths.h"

#include <unistd.h>

#include <algorithm>
#include <functional>
#include <map>
#include <set>
#include <utility>

#include "data/autodetect/column_profiles.h"
#include "data/codecs/registry.h"
#include "data/readers/directory.h"
#include "engine/core/error.h"

namespace rung {
namespace {

namespace fs = std::filesystem;
using Paths = std::vector<fs::path>;

bool has_file_type(const fs::path& path, fs::file_type type) {
    std::error_code ignored;
    return fs::status(path, ignored).type() == type;
}

bool has_image_extension(const fs::path& name) { return find_format_by_extension(name) != nullptr; }

// Keeps only the files that satisfy the predicate, if there are any.
void filter_preferred_files(Paths& files, const auto& is_preferred) {
    if (std::ranges::any_of(files, is_preferred)) std::erase_if(files, std::not_fn(is_preferred));
}

class ImageFinder {
public:
    // Returns several files if `name` is ambiguous. For an absolute path from another computer, the
    // longest suffix that matches a file is used.
    Paths find_files(std::span<const fs::path> roots, std::string_view name) {
        const bool is_absolute = name.starts_with('/') || name.find(":/", 1) == 1;
        Paths files;
        for (const fs::path& root : roots) {
            Paths matches = match_path(root, name);
            for (auto suffix = name; is_absolute && matches.empty() && suffix.contains('/');) {
                suffix.remove_prefix(suffix.find('/') + 1);
                matches = match_path(root, suffix);
            }
            files.append_range(matches);
        }
        return files;
    }

private:
    Paths match_path(const fs::path& root, const fs::path& name) {
        if (has_file_type(root / name, fs::file_type::regular) && has_decodable_extension(name))
            return {root / name};
        fs::path directory = root;
        for (const fs::path& component : name.parent_path()) {
            const Paths matches = has_file_type(directory / component, fs::file_type::directory)
                                      ? Paths{directory / component}
                                      : match_entries(directory, component.string() + "/");
            if (matches.size() != 1) return {};
            directory = matches[0];
        }
        Paths matches = match_entries(directory, name.filename().string());
        if (has_image_extension(name) && !has_decodable_extension(name))
            matches.append_range(match_entries(directory, name.stem().string()));
        filter_preferred_files(matches, &has_decodable_extension);
        filter_preferred_files(matches, [&](const fs::path& file) {
            return file.stem() == name.filename() || file.stem() == name.stem();
        });
        return matches;
    }

    // A directory is indexed once, by its entries' normalized names and by its images' stems.
    Paths match_entries(const fs::path& directory, const std::string& name) {
        const bool is_new = !indexes_.contains(directory.string());
        std::map<std::string, Paths>& index = indexes_[directory.string()];
        if (is_new && has_file_type(directory, fs::file_type::directory) &&
            access(directory.c_str(), R_OK) == 0) {
            const DirectoryContents contents = read_directory(directory);
            for (const std::string& entry : contents.directories)
                index[normalize_name(entry) + "/"].push_back(directory / entry);
            for (const fs::path entry : contents.files) {
                index[normalize_name(entry.string())].push_back(directory / entry);
                if (!has_image_extension(entry)) continue;
                index[normalize_name(entry.stem().string())].push_back(directory / entry);
            }
        }
        const auto match = index.find(normalize_name(name));
        return match == index.end() ? Paths() : match->second;
    }

    std::map<std::string, std::map<std::string, Paths>> indexes_;
};

std::string normalize_path(std::string_view cell) {
    return replace_all(trim_whitespace(cell), "\\", "/");
}

// About 20 names, evenly spaced over the column.
std::vector<std::string> sample_names(const Table& table, Index column) {
    const Index stride = std::max<Index>(1, table.get_row_count() / 20);
    std::vector<std::string> names;
    for (Index row = 0; row < table.get_row_count(); row += stride) {
        const std::string_view cell = table.get_cell(row, column);
        if (!table.convert_options.is_missing(cell)) names.push_back(normalize_path(cell));
    }
    return names;
}

struct SearchRoots {
    Paths searched;
    Paths matched;
    Index match_count = 0;  // exceeds the number of names if some are in several directories
};

// The base directories of `names`: `directory` or the table's, or else the first level below it,
// down to the second, that contains any of them.
SearchRoots find_roots(const Table& table, const std::vector<std::string>& names,
                       const fs::path& directory, ImageFinder& finder) {
    constexpr std::size_t max_directories = 200;
    const fs::path parent = table.path.has_parent_path() ? table.path.parent_path() : ".";
    const fs::path base = directory.empty() ? parent : directory;
    SearchRoots roots{{base}};
    for (int depth = 0; depth <= 2 && roots.searched.size() <= max_directories; ++depth) {
        std::erase_if(roots.searched,
                      [](const fs::path& root) { return access(root.c_str(), R_OK | X_OK) != 0; });
        for (const fs::path& root : roots.searched) {
            const Index match_count = std::ranges::count_if(names, [&](const std::string& name) {
                return !finder.find_files({&root, 1}, name).empty();
            });
            if (match_count > 0) roots.matched.push_back(root);
            roots.match_count += match_count;
        }
        // Images in several directories may also be in directories that the sample missed.
        if (roots.matched.size() == 1) roots.searched = roots.matched;
        if (roots.match_count > 0) return roots;
        for (const fs::path& root : std::exchange(roots.searched, {}))
            for (const std::string& name : read_directory(root).directories)
                roots.searched.push_back(root / name);
    }
    return {{base}};
}

// Names without extensions can be recognized only by the files that they match.
bool has_matching_images(const Table& table, Index column, const fs::path& directory) {
    static const std::set<std::string> keywords = {"image", "img",  "photo",    "picture", "scan",
                                                   "file",  "path", "filename", "name",    "id"};
    if (!has_keyword(table.columns[column], keywords)) return false;
    ImageFinder finder;
    const std::vector<std::string> names = sample_names(table, column);
    const SearchRoots roots = find_roots(table, names, directory, finder);
    const auto is_image = [&](const std::string& name) {
        const Paths files = finder.find_files(roots.searched, name);
        return !files.empty() && has_image_extension(files[0]);
    };
    return 2 * std::ranges::count_if(names, is_image) > std::ssize(names);
}

std::string quote_paths(const Paths& paths) { return quote_list({paths.begin(), paths.end()}, 4); }

}  // namespace

std::optional<Index> find_image_column(const Table& table, const fs::path& directory,
                                       const std::vector<std::string>& ignored_columns) {
    const std::vector<Index> columns = list_other_columns(table, {ignored_columns});
    for (const Index column : columns) {
        const std::vector<std::string> names = sample_names(table, column);
        if (2 * std::ranges::count_if(names, has_image_extension) > std::ssize(names))
            return column;
    }
    for (const Index column : columns)
        if (has_matching_images(table, column, directory)) return column;
    return std::nullopt;
}

SampleManifest resolve_image_paths(SampleManifest manifest, Index column,
                                   const fs::path& directory) {
    const Table& table = *manifest.table;
    ImageFinder finder;
    const std::vector<std::string> names = sample_names(table, column);
    const SearchRoots roots = find_roots(table, names, directory, finder);
    if (roots.match_count > std::ssize(names)) {
        throw make_data_error(
            "the names in column {} match files in several directories, {}; expected 1",
            quote_text(table.columns[column]), quote_paths(roots.matched))
            .with_location(get_source_name(table.path))
            .with_hint("Set data.image_folder.");
    }
    const fs::path& root = roots.searched[0];
    if (root != directory && root != table.path.parent_path() && root != ".")
        manifest.diagnostics.push_back("Found the images in " + quote_paths(roots.matched) + ".");
    const Error not_found = make_data_error("0 files in {} match the image name; expected 1",
                                            quote_paths(roots.searched))
                                .with_hint("Correct the name, or set data.image_folder.");
    for (Index row = 0; row < table.get_row_count(); ++row) {
        manifest.names.emplace_back(trim_whitespace(table.get_cell(row, column)));
        ImageSource& image = manifest.images.emplace_back();
        image.relative_path = normalize_path(manifest.names[row]);
        const Paths files = finder.find_files(roots.searched, image.relative_path);
        if (files.size() == 1) {
            image.file = files[0];
        } else if (files.empty()) {
            image.file = std::unexpected(not_found.get_diagnostic());
        } else {
            image.file = std::unexpected(
                make_data_error("the image name {} matches several files, {}; expected 1",
                                quote_text(manifest.names.back()), quote_paths(files))
                    .with_hint("Write the full name of one of them.")
                    .get_diagnostic());
        }
    }
    return manifest;
}

}  // namespace rung
