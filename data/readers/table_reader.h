// Streams a delimited text file into Tables. It reads the file once, so the file may be a pipe.
#pragma once

#include <deque>

#include "data/readers/table.h"
#include "data/readers/text_file_reader.h"

namespace rung {

constexpr Index all_rows = INT64_MAX;

struct TableFormat {
    bool header = true;
    std::string delimiter;  // empty: detect a comma, a semicolon, a tab or a vertical bar
    std::string encoding;   // empty: UTF-8
    std::vector<std::string> missing_values;
    std::vector<std::string> known_values;  // if "total" is one, such a last row is a sample
};

struct CsvDialect {
    char delimiter = ',';
    bool decimal_comma = false;
    Index skip_row_count = 0;          // above the header, or above the data if there is none
    std::vector<std::string> columns;  // empty for a file with no rows
};

// The decisions that the reader leaves to its caller.
struct CsvHeuristics {
    // `sample` is the first rows of the file.
    CsvDialect (*detect_dialect)(std::string_view sample, const TableFormat& format);
    // If `row` may be a trailing row of totals, returns the column of its caption.
    std::optional<Index> (*find_summary_column)(const CsvRow& row, const ConvertOptions& options);
};

class TableReader {
public:
    TableReader(const std::filesystem::path& path, const TableFormat& format,
                const CsvHeuristics& heuristics, int thread_count = 1);

    // A table with the columns and conversion options, and no rows.
    const Table& get_schema() const { return schema_; }
    // Skips blank rows. Returns no rows at the end of the file.
    Table read_rows(Index max_rows);

private:
    void enqueue_block(CsvBlock block);
    void parse_next_chunks();
    bool is_data_value(const CsvRow& last_row, Index column) const;
    void drop_summary_rows();
    void check_cell_count(const CsvRow& row) const;

    TextFileReader file_;
    std::string name_;
    std::vector<std::string> known_values_;
    CsvHeuristics heuristics_;
    int thread_count_;
    char delimiter_ = ',';
    Table schema_;
    std::vector<std::string> unparsed_chunks_;
    std::deque<CsvBlock> queue_;
    Index queued_row_count_ = 0;
    Index next_row_ = 0;  // in queue_.front()
    Index line_count_ = 0;
    bool is_at_end_ = false;
};

}  // namespace rung
