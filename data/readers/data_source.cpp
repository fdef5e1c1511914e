#include "data/readers/data_source.h"

#include "data/codecs/registry.h"

namespace rung {

SourceKind detect_source_kind(const DataSource& source) {
    const auto* path = std::get_if<std::filesystem::path>(&source);
    if (path == nullptr)
        return std::holds_alternative<Table>(source) ? SourceKind::table : SourceKind::npz;
    std::error_code ignored;  // opening the path reports it
    if (std::filesystem::is_directory(*path, ignored)) return SourceKind::directory;
    if (normalize_name(path->extension().string()) == ".npz") return SourceKind::npz;
    return find_format_by_extension(*path) != nullptr ? SourceKind::image : SourceKind::table;
}

std::string get_source_name(const DataSource& source) {
    if (const auto* table = std::get_if<Table>(&source)) return get_source_name(table->path);
    const auto* array = std::get_if<ImageArray>(&source);
    return escape_control_characters(array != nullptr ? array->name : std::get<0>(source).string());
}

Table apply_table_format(Table table, const TableFormat& format) {
    table.convert_options.missing_values.append_range(format.missing_values);
    for (Index i = 0; !format.header && i < table.get_column_count(); ++i)
        table.columns[i] = std::to_string(i + 1);
    return table;
}

}  // namespace rung
