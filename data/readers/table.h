// Rows of text cells with named columns, from a delimited file or from memory.
#pragma once

#include <filesystem>
#include <optional>

#include "data/readers/csv_parser.h"
#include "data/schema/convert_options.h"

namespace rung {

struct Table {
    std::filesystem::path path;
    std::vector<std::string> columns;  // "1", "2", ... without a header
    ConvertOptions convert_options;
    Index first_row = 0;                   // the number of the file's rows that precede these
    std::vector<std::string> diagnostics;  // about skipped rows

    std::vector<CsvRow> records;
    std::vector<std::shared_ptr<const CsvCells>> storage;  // owns the cells of `records`
    // The first row and the path of each table that append_rows added.
    std::vector<std::pair<Index, std::filesystem::path>> appended_files;

    // Copies column_cells[column][row]. In locations, `name` is the path and row i is line i + 1.
    static Table from_columns(std::string name, std::vector<std::string> column_names,
                              const std::vector<std::vector<std::string>>& column_cells,
                              ConvertOptions convert_options = {});

    Index get_row_count() const { return std::ssize(records); }
    Index get_column_count() const { return std::ssize(columns); }
    std::string_view get_cell(Index row, Index column) const { return records[row][column]; }
    // The 1-based number of `row` within its own file.
    Index get_row_number(Index row) const;

    // Case and whitespace are significant only if two names differ in nothing else.
    std::optional<Index> find_column(std::string_view name) const;
    // Throws if the column is missing. `required_by` is, for example, "data.label" or "the model".
    Index require_column(std::string_view name, std::string_view required_by) const;
    // "wine.csv:12"
    std::string format_location(Index row) const;

    // `other` must have this table's columns, in any order.
    void append_rows(const Table& other);
};

}  // namespace rung
