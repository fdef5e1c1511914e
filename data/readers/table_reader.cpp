// Splits a file into chunks of complete rows, parses them in parallel, and returns rows in order.
#include "data/readers/table_reader.h"

#include <algorithm>

#include "data/readers/diagnostics.h"
#include "data/readers/large_vector.h"
#include "engine/core/parallel.h"

namespace rung {
namespace {

// The dialect is detected from as many chunks as contain this many lines.
constexpr Index sample_lines = 50;
constexpr Index max_sample_bytes = 8 << 20;
constexpr Index read_ahead_bytes = 1 << 20;
// This many rows stay queued until it is known whether they end the file.
constexpr Index max_summary_rows = 3;

std::vector<std::string> read_chunks(TextFileReader& file) {
    std::vector<std::string> chunks;
    for (Index bytes = 0; bytes < read_ahead_bytes; bytes += std::ssize(chunks.back())) {
        std::string chunk = file.read_complete_rows();
        if (chunk.empty()) break;
        chunks.push_back(std::move(chunk));
    }
    return chunks;
}

}  // namespace

void TableReader::enqueue_block(CsvBlock block) {
    for (CsvRow& row : block.rows) row.line += line_count_ + 1;
    line_count_ += block.line_count;
    if (block.has_parse_error) {
        throw make_data_error(
            "a double quote is misplaced or unterminated, or the row exceeds the limit of {} "
            "cells, {} bytes per cell or {} bytes in total",
            max_columns, max_cell_bytes, max_row_bytes)
            .with_location(format_text("{}:{}", name_, line_count_ + 1))
            .with_hint(R"(Write a cell that contains quotes as "5"" pipe".)");
    }
    queued_row_count_ += std::ssize(block.rows);
    if (!block.rows.empty()) queue_.push_back(std::move(block));
}

// One thread reads the next chunks while the others parse the current ones.
void TableReader::parse_next_chunks() {
    std::vector<std::string> next_chunks;
    std::vector<CsvBlock> blocks(unparsed_chunks_.size());
    parallel_for(thread_count_, std::ssize(blocks) + 1, [&](Index item, int) {
        if (item == 0) {
            next_chunks = read_chunks(file_);
        } else {
            blocks[item - 1] = parse_csv(std::move(unparsed_chunks_[item - 1]), delimiter_, true);
        }
    });
    for (CsvBlock& block : blocks) enqueue_block(std::move(block));
    unparsed_chunks_ = std::move(next_chunks);
    is_at_end_ = unparsed_chunks_.empty();
    if (is_at_end_) drop_summary_rows();
}

// Whether the caption is also an ordinary value, as "total" is in a column with "partial".
bool TableReader::is_data_value(const CsvRow& last_row, Index column) const {
    const std::string caption = normalize_name(last_row[column]);
    const auto is_caption = [&](std::string_view text) {
        return trim_whitespace(text).size() == caption.size() && normalize_name(text) == caption;
    };
    const auto has_caption = [&](const CsvRow& row) {
        return &row != &last_row && column < row.size() && is_caption(row[column]);
    };
    return std::ranges::any_of(known_values_, is_caption) ||
           std::ranges::any_of(queue_, [&](const CsvBlock& block) {
               return std::ranges::any_of(block.rows, has_caption);
           });
}

void TableReader::drop_summary_rows() {
    for (Index dropped = 0; dropped < max_summary_rows && queued_row_count_ > 1; ++dropped) {
        std::vector<CsvRow>& rows = queue_.back().rows;
        const auto column = heuristics_.find_summary_column(rows.back(), schema_.convert_options);
        if (!column || is_data_value(rows.back(), *column)) return;
        schema_.diagnostics.push_back(format_text("Skipped the row of totals or averages at {}:{}.",
                                                  name_, rows.back().line));
        rows.pop_back();
        --queued_row_count_;
        if (rows.empty()) queue_.pop_back();
    }
}

void TableReader::check_cell_count(const CsvRow& row) const {
    const Index expected = schema_.get_column_count();
    if (row.size() == expected) return;
    if (row.size() > expected && row.find_first_nonempty(expected) == row.size()) return;
    throw make_data_error("the row has {}, expected {}", format_count(row.size(), "cell"), expected)
        .with_location(format_text("{}:{}", name_, row.line))
        .with_hint("Correct or remove the row. Double-quote any cell that contains the delimiter.");
}

TableReader::TableReader(const std::filesystem::path& path, const TableFormat& format,
                         const CsvHeuristics& heuristics, int thread_count)
    : file_(path, format.encoding),
      name_(escape_control_characters(path.string())),
      known_values_(format.known_values),
      heuristics_(heuristics),
      thread_count_(thread_count) {
    std::string sample;
    while (std::ssize(sample) < max_sample_bytes &&
           std::ranges::count(sample, '\n') < sample_lines) {
        const std::string chunk = file_.read_complete_rows();
        if (chunk.empty()) break;
        sample += chunk;
    }
    CsvDialect dialect;
    try {
        dialect = heuristics.detect_dialect(sample, format);
    } catch (const Error& error) {
        throw error.with_location(name_);
    }
    delimiter_ = dialect.delimiter;
    CsvBlock block = parse_csv(std::move(sample), delimiter_, true);
    const Index leading_rows = dialect.skip_row_count + (format.header ? 1 : 0);
    block.rows.erase(block.rows.begin(),
                     block.rows.begin() + std::min(leading_rows, std::ssize(block.rows)));
    enqueue_block(std::move(block));
    if (dialect.columns.empty()) {
        throw make_data_error("the table has 0 rows; expected at least 1")
            .with_location(name_)
            .with_hint("Check the path.");
    }
    schema_ = {path, dialect.columns, {format.missing_values, dialect.decimal_comma}};
    report_count(schema_.diagnostics, dialect.skip_row_count, "row",
                 "Skipped {} above the table in {}.", name_);
}

Table TableReader::read_rows(Index max_rows) {
    run_parallel_region(thread_count_, [&] {
        while (!is_at_end_ && queued_row_count_ - max_summary_rows < max_rows) parse_next_chunks();
    });
    const Index row_count = std::min(max_rows, queued_row_count_);
    Table table = schema_;
    reserve_with_huge_pages(table.records, row_count);
    while (table.get_row_count() < row_count) {
        const CsvBlock& block = queue_.front();
        table.storage.push_back(block.cells);
        while (next_row_ < std::ssize(block.rows) && table.get_row_count() < row_count)
            check_cell_count(table.records.emplace_back(block.rows[next_row_++]));
        if (next_row_ < std::ssize(block.rows)) break;
        queue_.pop_front();
        next_row_ = 0;
    }
    queued_row_count_ -= row_count;
    schema_.first_row += row_count;
    return table;
}

}  // namespace rung
