#include "data/autodetect/layout_detection.h"

#include <algorithm>
#include <cmath>

#include "data/autodetect/column_profiles.h"
#include "data/autodetect/csv_dialect.h"
#include "data/autodetect/image_paths.h"
#include "data/readers/diagnostics.h"
#include "data/readers/directory.h"
#include "data/schema/column_names.h"

namespace rung {
namespace {

namespace fs = std::filesystem;

Table read_first_rows(const fs::path& path, const DataOptions& options) {
    const TableFormat format{true, options.delimiter, options.encoding, options.missing};
    return TableReader(path, format, csv_heuristics).read_rows(1000);
}

bool has_table_extension(const fs::path& name) {
    const std::string extension = normalize_name(name.extension().string());
    return extension == ".csv" || extension == ".tsv";
}

// False for an invalid table, which is an unrelated file next to the images.
bool has_image_column(const fs::path& path, const DataOptions& options) {
    const auto find_column = [&] {
        return find_image_column(read_first_rows(path, options), options.image_directory, {});
    };
    return catch_user_error(find_column).value_or(std::nullopt).has_value();
}

std::optional<Split> find_split_in_name(const fs::path& path) {
    for (const std::string& word : split_words(path.stem().string()))
        if (const std::optional<Split> split = parse_split(word)) return split;
    return std::nullopt;
}

}  // namespace

// A header cell differs from its column: it is text above numbers, or text that does not recur.
bool has_header_row(const fs::path& path, const DataOptions& options) {
    const Table table = read_first_rows(path, options);
    const std::vector<ColumnProfile> profiles = profile_columns(table, 1);
    Index votes = 0;
    for (Index column = 0; column < table.get_column_count(); ++column) {
        const std::string& name = table.columns[column];
        if (profiles[column].is_numeric()) {
            if (table.convert_options.is_missing(name)) continue;
            votes += std::isnan(table.convert_options.parse_cell_number(name)) ? 1 : -1;
        } else if (2 * profiles[column].distinct_count <= profiles[column].non_null_count) {
            const auto has_name = [&](auto& row) { return trim_whitespace(row[column]) == name; };
            votes += std::ranges::any_of(table.records, has_name) ? -1 : 1;
        }
    }
    return votes >= 0;
}

fs::path find_data_directory(const fs::path& directory) {
    const auto [files, subdirectories, hidden_count] = read_directory(directory);
    const auto is_data_file = [](const fs::path& name) {
        return detect_source_kind(name) == SourceKind::image || has_table_extension(name);
    };
    if (subdirectories.size() != 1 || parse_split(subdirectories[0]) ||
        fs::is_symlink(directory / subdirectories[0]) || std::ranges::any_of(files, is_data_file))
        return directory;
    return find_data_directory(directory / subdirectories[0]);
}

std::map<Split, fs::path> find_split_tables(const fs::path& directory, const DataOptions& options) {
    const DirectoryContents contents = read_directory(directory);
    std::vector<std::string> tables;
    std::map<std::optional<Split>, std::vector<fs::path>> by_split;
    for (const std::string& name : contents.files) {
        const fs::path path = directory / name;
        if (!has_table_extension(name)) continue;
        if (!contents.directories.empty() && !has_image_column(path, options)) continue;
        tables.push_back(path.string());
        by_split[find_split_in_name(path)].push_back(path);
    }
    if (tables.empty()) return {};
    const std::vector<fs::path>& training =
        by_split[by_split.contains(Split::train) ? std::optional(Split::train) : std::nullopt];
    if (training.size() != 1) {
        throw make_data_error(
            "the directory contains several tables, {}; expected 1 training table",
            quote_list(tables))
            .with_location(get_source_name(directory))
            .with_hint("Pass the training table instead of the directory.");
    }
    std::map<Split, fs::path> paths = {{Split::train, training[0]}};
    for (const Split split : {Split::validation, Split::test}) {
        const fs::path& path = split == Split::test ? options.test_path : options.validation_path;
        if (!path.empty() || by_split[split].size() != 1) continue;
        // A competition's test table has no label column.
        if (read_first_rows(by_split[split][0], options).get_column_count() ==
            read_first_rows(training[0], options).get_column_count())
            paths[split] = by_split[split][0];
    }
    return paths;
}

}  // namespace rung
