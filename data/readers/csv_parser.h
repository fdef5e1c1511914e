// Parses a block of delimited text into rows. Blocks that start at a row boundary are independent,
// so several threads can parse one file.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "engine/core/dtype.h"

namespace rung {

constexpr Index max_columns = 100'000;
constexpr Index max_cell_bytes = 1 << 20;
constexpr Index max_row_bytes = 16 << 20;

struct CsvCells {
    std::string text;                          // the cells, each followed by one separator byte
    std::vector<std::uint32_t> offsets = {0};  // of each cell in `text`, then the end offset

    void add_cell(std::string_view cell);
};

// A view of consecutive cells in a CsvCells.
struct CsvRow {
    const char* text = nullptr;
    const std::uint32_t* offsets = nullptr;
    std::uint32_t cell_count = 0;
    std::uint32_t line = 0;  // on which the row starts

    Index size() const { return cell_count; }
    std::string_view operator[](Index cell) const {
        return {text + offsets[cell], offsets[cell + 1] - offsets[cell] - 1};
    }
    // Returns size() if all cells from `start` on are blank.
    Index find_first_nonempty(Index start = 0) const;
};

struct CsvBlock {
    std::shared_ptr<const CsvCells> cells;
    std::vector<CsvRow> rows;      // without blank rows; line numbers are 0-based
    Index line_count = 0;          // of the lines that were parsed
    bool has_parse_error = false;  // after those lines: a misplaced quote, or an oversized row
};

// With `strict`, parsing stops at a misplaced quote, which could otherwise silently merge rows.
CsvBlock parse_csv(std::string text, char delimiter, bool strict);

}  // namespace rung
