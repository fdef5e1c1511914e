#include "data/autodetect/csv_dialect.h"

#include <algorithm>
#include <map>

#include "data/schema/text.h"
#include "engine/core/error.h"

namespace rung {
namespace {

using Rows = std::vector<CsvRow>;

CsvBlock parse_csv_non_strict(std::string_view text, char delimiter) {
    return parse_csv(std::string(text), delimiter, false);
}

Index count_nonempty_cells(const CsvRow& row) {
    Index count = 0;
    for (Index i = 0; i < row.size(); ++i) count += trim_whitespace(row[i]).empty() ? 0 : 1;
    return count;
}

// Returns the most frequent cell count (in a tie, the larger), and the number of rows that have it.
std::pair<Index, Index> find_modal_width(const Rows& rows) {
    std::map<Index, Index> counts;
    for (const CsvRow& row : rows) ++counts[row.size()];
    std::pair<Index, Index> mode;
    for (const auto& [width, count] : counts)
        if (count >= mode.second) mode = {width, count};
    return mode;
}

char parse_delimiter(const std::string& text) {
    if (text == "\\t" || text == "tab") return '\t';
    if (text.size() == 1 && text != "\"" && text != "\n" && text != "\r") return text[0];
    throw make_config_error(R"(data.delimiter must be one character, such as ";", got {})",
                            quote_text(text));
}

// Selects the delimiter that gives the largest fraction of rows one width. The comma loses ties,
// since it may be a decimal separator. A configured delimiter is used if it splits the rows at all.
char detect_delimiter(std::string_view text, const TableFormat& format) {
    char best = ',';
    if (!format.delimiter.empty()) {
        best = parse_delimiter(format.delimiter);
        if (find_modal_width(parse_csv_non_strict(text, best).rows).first > 1) return best;
    }
    double best_fraction = 0;
    for (const char delimiter : {'\t', ';', ',', '|'}) {
        if (!text.contains(delimiter)) continue;
        const CsvBlock block = parse_csv_non_strict(text, delimiter);
        const auto [width, row_count] = find_modal_width(block.rows);
        const double fraction = width > 1 ? double(row_count) / double(block.rows.size()) : 0;
        if (fraction > best_fraction) {
            best = delimiter;
            best_fraction = fraction;
        }
    }
    return best;
}

bool has_number(const CsvRow& row) {
    for (Index i = 0; i < row.size(); ++i)
        if (parse_number(row[i], false) || parse_number(row[i], true)) return true;
    return false;
}

// The header is the first row that is over half non-empty, unless a fuller text row follows.
Index find_header(const Rows& rows, Index width) {
    Index max_count = 0;
    for (const CsvRow& row : rows)
        if (row.size() == width) max_count = std::max(max_count, count_nonempty_cells(row));
    const auto count_names = [&](Index i) {
        // Data frames are saved with an unnamed index column.
        const bool has_index = rows[i].size() > 1 && rows[i][0].empty() && !rows[i][1].empty();
        return count_nonempty_cells(rows[i]) + (has_index ? 1 : 0);
    };
    Index header = 0;
    while (2 * count_names(header) <= max_count) ++header;
    while (header + 1 < std::ssize(rows) && count_names(header + 1) > count_names(header) &&
           rows[header + 1].size() == width && !has_number(rows[header + 1]))
        ++header;
    return header;
}

// Without a header, only a row with a single non-numeric cell can be a title.
Index find_first_data_row(const Rows& rows, Index width) {
    const auto first = std::ranges::find_if_not(rows, [&](const CsvRow& row) {
        return (width > 2 || row.size() < width) && count_nonempty_cells(row) == 1 &&
               !row[0].empty() && !has_number(row);
    });
    return first == rows.end() ? 0 : first - rows.begin();
}

// Unnamed columns are named by number. Trailing columns that are entirely blank are dropped.
std::vector<std::string> extract_column_names(const Rows& rows, Index header) {
    Index width = 0;
    for (Index row = header; row < std::ssize(rows); ++row) {
        for (Index i = width; i < std::min(rows[row].size(), rows[header].size()); ++i)
            if (!trim_whitespace(rows[row][i]).empty()) width = i + 1;
    }
    std::vector<std::string> names;
    for (Index i = 0; i < width; ++i) {
        const std::string_view name = trim_whitespace(rows[header][i]);
        names.push_back(name.empty() ? format_text("unnamed {}", i + 1) : std::string(name));
    }
    return names;
}

// A majority vote of the unambiguous numbers. If all are ambiguous (1,234), the delimiter decides.
bool has_decimal_commas(const Rows& rows, char delimiter) {
    Index commas = 0, points = 0, ambiguous = 0;
    for (const CsvRow& row : rows) {
        for (Index i = 0; i < row.size(); ++i) {
            const std::size_t offset = row[i].find_last_of(",.");
            if (offset == std::string_view::npos) continue;
            const bool is_comma = row[i][offset] == ',';
            if (!parse_number(row[i], is_comma)) continue;
            const bool is_ambiguous =
                row[i].size() - offset == 4 && offset <= 3 && row[i][0] != '0';
            if (is_comma) ++(is_ambiguous ? ambiguous : commas);
            if (!is_comma && !is_ambiguous) ++points;
        }
    }
    return commas > points || (points == 0 && ambiguous > 0 && delimiter == ';');
}

}  // namespace

CsvDialect detect_csv_dialect(std::string_view sample, const TableFormat& format) {
    CsvDialect dialect{.delimiter = detect_delimiter(sample, format)};
    const CsvBlock block = parse_csv_non_strict(sample, dialect.delimiter);
    const Rows& rows = block.rows;
    if (rows.empty()) return dialect;
    const Index width = find_modal_width(rows).first;
    dialect.decimal_comma = has_decimal_commas(rows, dialect.delimiter);
    if (format.header) {
        dialect.skip_row_count = find_header(rows, width);
        dialect.columns = extract_column_names(rows, dialect.skip_row_count);
    } else {
        dialect.skip_row_count = find_first_data_row(rows, width);
        for (Index i = 1; i <= width; ++i) dialect.columns.push_back(std::to_string(i));
    }
    return dialect;
}

std::optional<Index> find_summary_column(const CsvRow& row, const ConvertOptions& options) {
    constexpr std::string_view captions[] = {"total",   "totals", "grand total", "sum",
                                             "average", "avg",    "mean"};
    const Index column = row.find_first_nonempty();
    const std::string caption = replace_all(normalize_name(row[column]), ":", "");
    if (!std::ranges::contains(captions, caption)) return std::nullopt;
    for (Index i = column + 1; i < row.size(); ++i)
        if (!std::ranges::any_of(row[i], is_digit) && !options.is_missing(row[i])) return {};
    return column;
}

}  // namespace rung
