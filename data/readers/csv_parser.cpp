#include "data/readers/csv_parser.h"

#include <csv.h>

#include <algorithm>
#include <exception>

#include "data/schema/text.h"

namespace rung {
namespace {

// The cell storage may be reallocated, so rows are kept as indices until the block is complete.
struct BlockBuilder {
    struct RowExtent {
        Index first_cell;
        std::uint32_t cell_count, line;
    };
    std::shared_ptr<CsvCells> cells = std::make_shared<CsvCells>();
    std::vector<RowExtent> rows;
    Index next_cell = 0;
    Index next_line = 0;

    void end_row(Index cell_count, Index line_count) {
        if (cell_count > 0)
            rows.push_back({next_cell, std::uint32_t(cell_count), std::uint32_t(next_line)});
        next_cell += cell_count;
        next_line += line_count;
    }

    CsvBlock build_block(bool has_parse_error) const {
        CsvBlock block{cells, {}, next_line, has_parse_error};
        block.rows.reserve(rows.size());
        for (const auto& [first_cell, cell_count, line] : rows) {
            const CsvRow row{cells->text.data(), &cells->offsets[first_cell], cell_count, line};
            if (row.find_first_nonempty() < row.size()) block.rows.push_back(row);
        }
        return block;
    }
};

struct LibcsvListener {
    BlockBuilder builder;
    Index cell_count = 0;  // in the current row
    Index embedded_newlines = 0;
    bool follows_carriage_return = false;
    bool exceeds_limits = false;
    std::exception_ptr exception;  // stored, since it must not unwind through C frames

    void handle_cell(std::string_view cell) {
        exceeds_limits = std::ssize(cell) > max_cell_bytes || ++cell_count > max_columns;
        builder.cells->add_cell(cell);
        embedded_newlines += std::ranges::count(cell, '\n');
    }

    void handle_row(int terminator) {
        const bool completes_crlf =
            follows_carriage_return && terminator == '\n' && cell_count == 0;
        follows_carriage_return = terminator == '\r';
        if (completes_crlf) return;
        builder.end_row(cell_count, 1 + embedded_newlines);
        cell_count = embedded_newlines = 0;
    }

    template <auto handler>
    static void dispatch_event(void* self, auto argument) {
        auto& listener = *static_cast<LibcsvListener*>(self);
        try {
            if (!listener.exception && !listener.exceeds_limits) (listener.*handler)(argument);
        } catch (...) {
            listener.exception = std::current_exception();
        }
    }
};

CsvBlock parse_with_libcsv(std::string_view text, char delimiter, bool strict) {
    const auto handle_cell = [](void* data, std::size_t size, void* self) {
        const std::string_view cell(static_cast<char*>(data), size);
        LibcsvListener::dispatch_event<&LibcsvListener::handle_cell>(self, cell);
    };
    const auto handle_row = [](int terminator, void* self) {
        LibcsvListener::dispatch_event<&LibcsvListener::handle_row>(self, terminator);
    };
    LibcsvListener listener;
    listener.builder.cells->text.reserve(text.size() + 1);
    csv_parser parser{};
    // CSV_REPALL_NL also reports the terminators of empty lines, which line counting requires.
    csv_init(&parser, CSV_REPALL_NL | (strict ? CSV_STRICT | CSV_STRICT_FINI : 0));
    csv_set_delim(&parser, delimiter);
    csv_set_blk_size(&parser, 1 << 14);
    const bool is_valid = csv_parse(&parser, text.data(), text.size(), handle_cell, handle_row,
                                    &listener) == text.size() &&
                          std::ssize(text) <= max_row_bytes &&
                          csv_fini(&parser, handle_cell, handle_row, &listener) == 0;
    csv_free(&parser);
    if (listener.exception) std::rethrow_exception(listener.exception);
    return listener.builder.build_block(!is_valid || listener.exceeds_limits);
}

// Whether `text` has only cells, delimiters and line feeds: no quote, no CR outside CRLF, and no
// whitespace around a cell. The size check guarantees that it is within the limits.
bool is_plain_csv(std::string_view text, char delimiter) {
    if (std::ssize(text) >= max_columns || text.contains('"')) return false;
    const auto is_cell_boundary = [&](std::size_t i) {
        return i >= text.size() || text[i] == delimiter || text[i] == '\n' || text[i] == '\r';
    };
    for (const char space : {' ', '\t'}) {
        if (space == delimiter) continue;
        for (std::size_t i = 0; (i = text.find(space, i)) != text.npos; ++i) {
            if (i == 0 || is_cell_boundary(i - 1) || is_cell_boundary(i + 1)) return false;
        }
    }
    for (std::size_t i = 0; (i = text.find('\r', i)) != text.npos; ++i) {
        if (text.substr(i, 2) != "\r\n") return false;
    }
    return true;
}

// Plain text already has the layout of CsvCells, so only the offsets are computed. That is ten
// times faster than libcsv's callback per cell.
CsvBlock index_plain_text(std::string text, char delimiter) {
    if (text.contains('\r')) std::erase(text, '\r');
    if (!text.ends_with('\n')) text += '\n';
    const auto offsets = std::make_unique_for_overwrite<std::uint32_t[]>(text.size() + 1);
    const char* bytes = text.data();
    Index count = 0;
    for (std::uint32_t i = 0, size = text.size(); i < size; ++i) {
        offsets[count] = i + 1;  // branchless, since a branch would be mispredicted
        count += int(bytes[i] == delimiter) | int(bytes[i] == '\n');
    }
    BlockBuilder builder;
    for (Index cell = 0; cell < count; ++cell) {
        if (bytes[offsets[cell] - 1] == '\n') builder.end_row(cell + 1 - builder.next_cell, 1);
    }
    CsvCells& cells = *builder.cells;
    cells.offsets.insert(cells.offsets.end(), offsets.get(), offsets.get() + count);
    cells.text = std::move(text);
    return builder.build_block(false);
}

}  // namespace

void CsvCells::add_cell(std::string_view cell) {
    text.append(cell).push_back('\n');
    offsets.push_back(text.size());
}

Index CsvRow::find_first_nonempty(Index start) const {
    while (start < size() && trim_whitespace((*this)[start]).empty()) ++start;
    return start;
}

CsvBlock parse_csv(std::string text, char delimiter, bool strict) {
    // A strict parse continues, to find the line on which the unterminated row starts.
    if (std::ssize(text) > max_row_bytes && !strict) return {.has_parse_error = true};
    return is_plain_csv(text, delimiter) ? index_plain_text(std::move(text), delimiter)
                                         : parse_with_libcsv(text, delimiter, strict);
}

}  // namespace rung
