// Writes CSV with escaped text cells and numbers that round-trip exactly.
#pragma once

#include <algorithm>
#include <charconv>
#include <cmath>
#include <string>
#include <string_view>
#include <utility>

#include "data/schema/text.h"

namespace rung {

class CsvWriter {
public:
    CsvWriter& write_text(std::string_view cell) { return write_raw_cell(escape_csv_cell(cell)); }

    // `cell` must be a result of `escape_csv_cell`.
    CsvWriter& write_raw_cell(std::string_view cell) {
        return end_cell(std::copy(cell.begin(), cell.end(), begin_cell(cell.size())));
    }

    // Writes the shortest digits that round-trip as a `Number`. NaN becomes an empty cell.
    template <class Number>
    CsvWriter& write_number(Number value) {
        constexpr std::size_t max_digits = 32;
        char* start = begin_cell(max_digits);
        if (std::isnan(value)) return end_cell(start);
        return end_cell(std::to_chars(start, start + max_digits, value).ptr);
    }

    // The row must have at least one cell.
    CsvWriter& end_row() {
        buffer_[size_ - 1] = '\n';
        return *this;
    }

    // Returns the CSV text, and resets the writer.
    std::string release_buffer() {
        buffer_.resize(std::exchange(size_, 0));
        return std::exchange(buffer_, {});
    }

private:
    // Cells are written in place, each followed by a comma.
    char* begin_cell(std::size_t max_size) {
        if (size_ + max_size >= buffer_.size()) buffer_.resize(2 * (size_ + max_size + 1));
        return buffer_.data() + size_;
    }

    CsvWriter& end_cell(char* end) {
        *end++ = ',';
        size_ = end - buffer_.data();
        return *this;
    }

    std::string buffer_;
    std::size_t size_ = 0;  // the number of bytes written
};

}  // namespace rung
