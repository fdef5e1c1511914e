#include "data/dataset/input_sources.h"

#include <algorithm>
#include <set>
#include <utility>

#include "data/autodetect/csv_dialect.h"
#include "data/autodetect/image_paths.h"
#include "data/readers/image_arrays.h"
#include "data/readers/path_pattern.h"
#include "engine/core/error.h"

namespace rung {
namespace {

namespace fs = std::filesystem;

constexpr Index images_per_chunk = 1024;

bool has_column(const Table& table, const std::string& name) {
    return !name.empty() && table.find_column(name);
}

// Without a header, only the column count shows whether a table has the label column.
void renumber_columns(Table& table, const SourceSchema& schema) {
    const auto label = std::ranges::find(table.columns, schema.label.column);
    if (table.get_column_count() + 1 != schema.column_count || label == table.columns.end()) return;
    table.columns.erase(label);
    table.columns.push_back(std::to_string(schema.column_count));
}

void check_column_count(const Table& table, const SourceSchema& schema) {
    const Index count = table.get_column_count();
    bool is_valid = count >= schema.column_count - (schema.label.column.empty() ? 0 : 1);
    for (Index row = 0; row < table.get_row_count(); ++row) {
        for (Index extra = schema.column_count; extra < count; ++extra)
            is_valid = is_valid && trim_whitespace(table.get_cell(row, extra)).empty();
    }
    if (is_valid) return;
    throw make_data_error("the table has {}, but the training table had {} and no header",
                          format_count(count, "column"), schema.column_count)
        .with_location(get_source_name(table.path))
        .with_hint("Use the same columns in the same order, with or without the label (column {}).",
                   escape_control_characters(schema.label.column));
}

// A model that was trained on directories has no label column, so the default names apply.
std::string get_label_column(const Table& table, const SourceSchema& schema) {
    if (!schema.label.column.empty()) return schema.label.column;
    return has_column(table, "label") ? "label" : "grade";
}

bool is_table_file(const fs::path& path) {
    static const std::set<std::string> extensions = {".csv", ".tsv", ".tab",  ".txt", ".data",
                                                     ".dat", ".lst", ".xlsx", ".xls", ".ods"};
    std::error_code ignored;
    return extensions.contains(normalize_name(path.extension().string())) ||
           fs::is_fifo(path, ignored);
}

SampleManifest list_image_table(const DataSource& source, const Preprocessing& preprocessing,
                                const fs::path& image_directory) {
    const std::string& name = preprocessing.source_schema.image.column;
    SampleManifest manifest = InputTable(source, preprocessing).read_rows(all_rows);
    const Table& table = *manifest.table;
    std::optional<Index> column = has_column(table, name)
                                      ? table.find_column(name)
                                      : find_image_column(table, image_directory, {});
    if (!column) column = table.require_column(name.empty() ? "image" : name, "an image model");
    return resolve_image_paths(std::move(manifest), *column, image_directory);
}

// A `filter` that matches no image was written for another directory tree, and is ignored.
ImageDirectory scan_filtered_directory(const fs::path& path, const std::string& filter) {
    ImageDirectory directory = scan_image_directory(path, "");
    if (filter.empty()) return directory;
    const PathPattern match_path = compile_pattern(filter, "data.image", false);
    if (std::ranges::all_of(directory.images, std::not_fn(match_path))) return directory;
    return scan_image_directory(path, filter);
}

bool has_any_label(const std::vector<std::string>& labels) {
    return !std::ranges::all_of(labels, std::ranges::empty);
}

}  // namespace

InputTable::InputTable(const DataSource& source, const Preprocessing& preprocessing)
    : source_schema_(preprocessing.source_schema) {
    TableFormat format{source_schema_.has_header, source_schema_.delimiter, source_schema_.encoding,
                       source_schema_.missing_values, preprocessing.label_encoder.classes};
    for (const FeatureColumn& column : preprocessing.get_column_transformer().columns)
        format.known_values.append_range(column.categories);
    if (const Table* table = std::get_if<Table>(&source)) {
        schema_ = apply_table_format(*table, format);
        records_ = std::exchange(schema_.records, {});
    } else {
        schema_ = reader_.emplace(std::get<fs::path>(source), format, csv_heuristics).get_schema();
    }
    // The image and label columns come first, so a table of images may omit the later ones.
    if (preprocessing.find_image_transform() != nullptr) source_schema_.column_count = 0;
    if (source_schema_.column_count == 0) return;
    check_column_count(schema_, source_schema_);
    renumber_columns(schema_, source_schema_);
}

bool InputTable::has_labels() const {
    return has_column(schema_, get_label_column(schema_, source_schema_));
}

Table InputTable::read_table_rows(Index max_rows) {
    if (reader_) return reader_->read_rows(max_rows);
    Table table = schema_;
    const Index count = std::min(max_rows, std::ssize(records_) - schema_.first_row);
    table.records.assign_range(std::span(records_).subspan(schema_.first_row, count));
    schema_.first_row += count;
    return table;
}

SampleManifest InputTable::read_rows(Index max_rows) {
    SampleManifest manifest = list_rows(read_table_rows(max_rows));
    Table& table = *manifest.table;
    table.columns = schema_.columns;
    if (source_schema_.column_count > 0) check_column_count(table, source_schema_);
    if (has_labels())
        manifest.labels =
            read_field(manifest, {get_label_column(table, source_schema_)}, "the model");
    if (has_column(table, source_schema_.group.column))
        manifest.groups = read_field(manifest, source_schema_.group, "the model");
    if (has_column(table, source_schema_.split_column)) {
        const Index column = *table.find_column(source_schema_.split_column);
        for (const CsvRow& row : table.records)
            manifest.splits.push_back(parse_split(row[column]).value_or(Split::unused));
    }
    return manifest;
}

InputImages::InputImages(const DataSource& source, const Preprocessing& preprocessing,
                         const fs::path& image_directory, bool is_filtered)
    : preprocessing_(preprocessing) {
    const SourceKind kind = detect_source_kind(source);
    const fs::path* path = std::get_if<fs::path>(&source);
    if (kind == SourceKind::directory) {
        directory_ = scan_filtered_directory(
            *path, is_filtered ? preprocessing.source_schema.image.pattern : "");
        for (Index first = 0; first < std::ssize(directory_.images); first += images_per_chunk)
            detect_label_source(directory_.make_manifest(first, images_per_chunk));
    } else if (kind == SourceKind::npz) {
        manifest_ =
            path != nullptr ? list_npz(*path, 0) : list_image_array(std::get<ImageArray>(source));
    } else if (path == nullptr || is_table_file(*path)) {
        manifest_ = list_image_table(source, preprocessing, image_directory);
    } else {
        manifest_ = {.path = *path, .names = {*path}, .images = {{*path, path->filename()}}};
    }
    detect_label_source(manifest_);
}

InputImages::InputImages(const fs::path& path, const Diagnostic& error,
                         const Preprocessing& preprocessing)
    : preprocessing_(preprocessing),
      manifest_{.path = path, .names = {path}, .images = {{std::unexpected(error)}}} {}

void InputImages::detect_label_source(const SampleManifest& chunk) {
    const FieldSelector& label = preprocessing_.source_schema.label;
    if (label_source_ != LabelSource::pattern && !label.pattern.empty() &&
        chunk.has_image_paths() && has_any_label(read_field(chunk, label, "data.label")))
        label_source_ = LabelSource::pattern;
    if (has_labels() || !has_any_label(chunk.labels)) return;
    // Directories that are not classes, such as a camera's, are not labels.
    const std::set<std::string> names(chunk.labels.begin(), chunk.labels.end());
    const auto is_class = [&](const std::string& name) {
        return preprocessing_.label_encoder.find_class_index(name).has_value();
    };
    if (directory_.images.empty() || std::ranges::any_of(names, is_class))
        label_source_ = LabelSource::manifest;
}

SampleManifest InputImages::read_chunk() {
    const SourceSchema& schema = preprocessing_.source_schema;
    SampleManifest chunk = std::exchange(manifest_, {});
    if (next_index_ < std::ssize(directory_.images))
        chunk = directory_.make_manifest(next_index_, images_per_chunk);
    next_index_ += images_per_chunk;
    if (label_source_ == LabelSource::none) chunk.labels.clear();
    if (!chunk.has_image_paths()) return chunk;
    if (label_source_ == LabelSource::pattern)
        chunk.labels = read_field(chunk, schema.label, "data.label");
    if (!schema.group.pattern.empty()) chunk.groups = read_field(chunk, schema.group, "data.group");
    return chunk;
}

}  // namespace rung
