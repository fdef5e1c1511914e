// Heuristics for delimited text: the delimiter, header row, decimal separator and summary rows.
#pragma once

#include "data/readers/table_reader.h"

namespace rung {

// `sample` consists of complete rows.
CsvDialect detect_csv_dialect(std::string_view sample, const TableFormat& format);

// Returns the column of a caption such as "Total" or "Average" that only numbers follow.
std::optional<Index> find_summary_column(const CsvRow& row, const ConvertOptions& options);

inline constexpr CsvHeuristics csv_heuristics{detect_csv_dialect, find_summary_column};

inline Table read_table(const std::filesystem::path& path, const TableFormat& format = {},
                        int thread_count = 1) {
    return TableReader(path, format, csv_heuristics, thread_count).read_rows(all_rows);
}

}  // namespace rung
