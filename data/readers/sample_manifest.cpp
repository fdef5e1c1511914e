#include "data/readers/sample_manifest.h"

#include "data/readers/large_vector.h"
#include "data/readers/path_pattern.h"
#include "engine/core/error.h"

namespace rung {
namespace {

std::vector<std::string> read_column(const Table& table, Index column) {
    const ConvertOptions& options = table.convert_options;
    std::vector<std::string> cells;
    reserve_with_huge_pages(cells, table.get_row_count());
    for (Index row = 0; row < table.get_row_count(); ++row) {
        const std::string_view cell = trim_whitespace(table.get_cell(row, column));
        if (options.is_missing(cell)) {
            cells.emplace_back();
        } else if (options.decimal_comma && cell.contains(',') && parse_number(cell, true)) {
            cells.push_back(options.normalize_category(cell));
        } else {
            cells.emplace_back(cell);
        }
    }
    return cells;
}

}  // namespace

std::string SampleManifest::get_sample_name(Index sample) const {
    return names.empty() ? std::to_string(table->get_row_number(sample)) : names[sample];
}

std::string SampleManifest::format_location(Index sample) const {
    if (table) return table->format_location(sample);
    if (!images[sample].pixels) return escape_control_characters(names[sample]);
    return format_text("{}, image {}", get_source_name(*images[sample].file), names[sample]);
}

std::vector<std::string> read_field(const SampleManifest& manifest, const FieldSelector& field,
                                    const std::string& key) {
    if (field.pattern.empty()) {
        if (const std::optional<Table>& table = manifest.table)
            return read_column(*table, table->require_column(field.column, key));
        throw make_config_error("{} is the column {}, but the source is not a table", key,
                                quote_text(field.column))
            .with_location(get_source_name(manifest.path))
            .with_hint("Remove the key, set it to {\"pattern\": ...} or set data.path to a table.");
    }
    if (!manifest.has_image_paths()) {
        throw make_config_error(
            "{} is the pattern {}, but the source has no image paths; expected a column name", key,
            quote_text(field.pattern))
            .with_location(get_source_name(manifest.path))
            .with_hint("Set it to a column name, or remove it.");
    }
    const PathPattern match_path = compile_pattern(field.pattern, key);
    std::vector<std::string> matches;
    for (const ImageSource& image : manifest.images)
        matches.push_back(match_path(image.relative_path).value_or(""));
    return matches;
}

}  // namespace rung
