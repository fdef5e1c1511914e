#include "data/dataset/list_samples.h"

#include <algorithm>

#include "data/autodetect/column_profiles.h"
#include "data/autodetect/csv_dialect.h"
#include "data/autodetect/image_paths.h"
#include "data/readers/diagnostics.h"
#include "data/readers/directory.h"
#include "data/readers/image_arrays.h"

namespace rung {
namespace {

namespace fs = std::filesystem;

Table load_table(const DataSource& source, const DataOptions& options, int threads) {
    const TableFormat format{options.header, options.delimiter, options.encoding, options.missing,
                             options.classes};
    const Table* in_memory = std::get_if<Table>(&source);
    Table table = in_memory != nullptr ? apply_table_format(*in_memory, format)
                                       : read_table(std::get<fs::path>(source), format, threads);
    if (table.get_row_count() == 0) {
        throw make_data_error("the table has 0 data rows below its header; expected at least 1")
            .with_location(get_source_name(source))
            .with_hint("Add rows, or check the path.");
    }
    if (options.image.pattern.empty()) return table;
    throw make_config_error("data.image is the pattern {}; expected a column name for a table",
                            quote_text(options.image.pattern))
        .with_location(get_source_name(source))
        .with_hint("For a table, set it to a column name.");
}

SampleManifest list_source(const DataSource& source, const DataOptions& options, int threads) {
    if (const auto* array = std::get_if<ImageArray>(&source)) return list_image_array(*array);
    switch (detect_source_kind(source)) {
        case SourceKind::directory:
            return scan_image_directory(std::get<fs::path>(source), options.image.pattern)
                .make_manifest(0, all_rows);
        case SourceKind::npz: return list_npz(std::get<fs::path>(source), options.memory_mb);
        case SourceKind::table: return list_rows(load_table(source, options, threads));
        case SourceKind::image: break;
    }
    throw make_data_error(
        "source {} is one image; expected a directory of images, a table or an .npz file",
        get_source_name(source))
        .with_location(get_source_name(source));
}

// Resolves the paths in a table's image column, if `options` has one.
SampleManifest add_table_images(SampleManifest manifest, const DataOptions& options) {
    if (!manifest.table || options.image.empty()) return manifest;
    const Index column = manifest.table->require_column(options.image.column, "data.image");
    return resolve_image_paths(std::move(manifest), column, options.image_directory);
}

// Sets `manifest.splits` from the split column. Returns its name, or empty if there is none.
std::string read_split_column(SampleManifest& manifest, const DataOptions& options) {
    const bool is_explicit = !options.split_column.empty();
    if (!manifest.table && is_explicit) {
        throw make_config_error(
            "data.split is the column {}, but the source is not a table; expected fractions",
            quote_text(options.split_column))
            .with_location(get_source_name(manifest.path));
    }
    if (!manifest.table || options.split_fractions) return options.split_column;
    const Table& table = *manifest.table;
    const std::optional<Index> column =
        is_explicit ? table.require_column(options.split_column, "data.split")
                    : find_split_column(table);
    if (!column) return {};
    const std::string name = is_explicit ? options.split_column : table.columns[*column];
    for (Index row = 0; row < table.get_row_count(); ++row) {
        const std::optional<Split> split = parse_split(table.get_cell(row, *column));
        if (!split) {
            throw make_data_error(
                "invalid split {} in column {}; expected train, validation or test",
                quote_text(table.get_cell(row, *column)), quote_text(name))
                .with_location(table.format_location(row));
        }
        manifest.splits.push_back(*split);
    }
    const bool is_all_train = std::ranges::count(manifest.splits, Split::train) == manifest.size();
    if (is_all_train && !is_explicit) {
        manifest.splits.clear();
        return {};
    }
    if (is_all_train && options.validation_path.empty() && options.test_path.empty()) {
        throw make_data_error(
            "split column {} is train in every row; expected validation or test rows too",
            quote_text(name))
            .with_location(get_source_name(manifest.path))
            .with_hint("Assign some rows to validation or test, or remove data.split.");
    }
    if (!is_explicit)
        manifest.diagnostics.push_back("Selected column " + quote_text(name) + " as the split.");
    return name;
}

}  // namespace

bool is_default_source(const DataSource& source, const DataOptions& options) {
    const fs::path* path = std::get_if<fs::path>(&source);
    return path != nullptr && path->empty() && !options.path.empty();
}

ListedSamples list_samples(const DataOptions& options, const DataSource& source, int threads) {
    if (is_default_source(source, options)) return list_samples(options, options.path, threads);
    SampleManifest manifest = list_source(source, options, threads);
    DataOptions inferred = options;
    if (const fs::path* path = std::get_if<fs::path>(&source)) inferred.path = *path;
    std::optional<Index> column;
    if (manifest.table && options.image.empty() && options.features.empty())
        column = find_image_column(*manifest.table, options.image_directory, options.ignore);
    if (column) {
        inferred.image.column = manifest.table->columns[*column];
        manifest.diagnostics.push_back(format_text(
            "Selected column {} as the image; to use the other columns, add it to data.ignore.",
            quote_text(inferred.image.column)));
    }
    manifest = column ? resolve_image_paths(std::move(manifest), *column, options.image_directory)
                      : add_table_images(std::move(manifest), options);
    inferred.split_column = read_split_column(manifest, options);
    if (options.split_fractions && !manifest.splits.empty()) {
        manifest.diagnostics.emplace_back("Fractions in data.split override the data's split.");
        manifest.splits.clear();
    }
    report_count(manifest.diagnostics, std::ranges::count(manifest.splits, Split::unused), "image",
                 "Excluded {} outside the train, validation and test directories.");
    for (const Split split : {Split::validation, Split::test}) {
        const fs::path& path = split == Split::test ? options.test_path : options.validation_path;
        if (path.empty()) continue;
        const auto part = add_table_images(list_source(path, inferred, threads), inferred);
        if (detect_source_kind(path) != detect_source_kind(source)) {
            throw make_config_error("data.{}_path is {}; expected the same kind of source as {}",
                                    to_string(split), get_source_name(path),
                                    get_source_name(source))
                .with_location(get_source_name(path))
                .with_hint("Use two tables, two directories or two .npz files.");
        }
        manifest.splits.resize(manifest.size(), Split::train);
        if (manifest.table) manifest.table->append_rows(*part.table);
        manifest.names.append_range(part.names);
        manifest.labels.append_range(part.labels);
        manifest.images.append_range(part.images);
        manifest.diagnostics.append_range(part.diagnostics);
        manifest.splits.resize(manifest.size(), split);
    }
    return {std::move(manifest), std::move(inferred)};
}

}  // namespace rung
