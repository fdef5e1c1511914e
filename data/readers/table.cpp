#include "data/readers/table.h"

#include <algorithm>

#include "data/schema/column_names.h"
#include "data/schema/text.h"
#include "engine/core/error.h"

namespace rung {
namespace {

// Appends a record whose cell i is a copy of get_cell(i).
void append_record(Table& table, Index line, const auto& get_cell) {
    const auto cells = std::make_shared<CsvCells>();
    for (Index i = 0; i < table.get_column_count(); ++i) cells->add_cell(get_cell(i));
    table.records.emplace_back(cells->text.data(), cells->offsets.data(), table.columns.size(),
                               line);
    table.storage.push_back(cells);
}

}  // namespace

Table Table::from_columns(std::string name, std::vector<std::string> column_names,
                          const std::vector<std::vector<std::string>>& column_cells,
                          ConvertOptions convert_options) {
    Table table{std::move(name), std::move(column_names), std::move(convert_options)};
    const auto check_count = [&](std::string_view subject, Index count, Index low, Index high) {
        if (count >= low && count <= high) return;
        throw make_data_error(
            "{} is {}, expected {}", subject, count,
            low == high ? std::to_string(low) : format_text("{} to {}", low, high))
            .with_location(escape_control_characters(table.path.string()));
    };
    const Index column_count = std::ssize(column_cells);
    check_count("the column count", column_count, 1, max_columns);
    check_count("the column name count", table.get_column_count(), column_count, column_count);
    const Index row_count = std::ssize(column_cells[0]);
    for (Index i = 0; i < column_count; ++i) {
        check_count("the length of column " + quote_text(table.columns[i]),
                    std::ssize(column_cells[i]), row_count, row_count);
    }
    for (Index row = 0; row < row_count; ++row) {
        Index row_bytes = 0;
        append_record(table, row + 1, [&](Index column) {
            const std::string_view cell = column_cells[column][row];
            check_count("a cell's byte count", std::ssize(cell), 0, max_cell_bytes);
            check_count("a row's byte count", row_bytes += std::ssize(cell), 0, max_row_bytes);
            return cell;
        });
    }
    return table;
}

std::optional<Index> Table::find_column(std::string_view name) const {
    const std::vector<Index> indices = find_column_indices(columns, name);
    if (indices.size() <= 1) return indices.empty() ? std::nullopt : std::optional(indices[0]);
    throw make_data_error("columns {} and {} are both named {}; expected unique names",
                          indices[0] + 1, indices[1] + 1, quote_text(name))
        .with_location(escape_control_characters(path.string()))
        .with_hint("Rename one, or set data.header to false if the table has no header.");
}

Index Table::require_column(std::string_view name, std::string_view required_by) const {
    if (const std::optional<Index> column = find_column(name)) return *column;
    const auto is_number = [](std::string_view cell) { return parse_number(cell).has_value(); };
    const bool is_numbered =
        !columns.empty() && columns[0] == "1" && columns.back() == std::to_string(columns.size());
    const char* hint = "Add the column, or correct the name.";
    if (columns.size() == 1) hint = "If the columns were not split correctly, set data.delimiter.";
    if (!is_numbered && (is_number(name) || std::ranges::any_of(columns, is_number)))
        hint = "If the table has no header, set data.header to false and name columns by number.";
    throw make_data_error("missing column {}, required by {}; the columns are {}", quote_text(name),
                          required_by, quote_list(columns, 30))
        .with_location(escape_control_characters(path.string()))
        .with_hint(hint);
}

Index Table::get_row_number(Index row) const {
    Index offset = -first_row;
    for (const auto& [start, file] : appended_files) offset = start <= row ? start : offset;
    return row - offset + 1;
}

std::string Table::format_location(Index row) const {
    const std::filesystem::path* source = &path;
    for (const auto& [start, file] : appended_files) source = start <= row ? &file : source;
    return format_text("{}:{}", escape_control_characters(source->string()), records[row].line);
}

void Table::append_rows(const Table& other) {
    std::vector<Index> indices;
    const std::string schema = "the schema of " + escape_control_characters(path.string());
    for (const std::string& name : columns) indices.push_back(other.require_column(name, schema));
    appended_files.emplace_back(get_row_count(), other.path);
    convert_options.decimal_comma |= other.convert_options.decimal_comma;
    for (const CsvRow& row : other.records)
        append_record(*this, row.line, [&](Index column) { return row[indices[column]]; });
}

}  // namespace rung
