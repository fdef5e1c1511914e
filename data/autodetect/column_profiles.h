// The type of each column of a table: numeric, categorical, date or identifier.
#pragma once

#include <cmath>
#include <set>
#include <span>

#include "data/readers/table.h"

namespace rung {

struct ColumnProfile {
    Index non_null_count = 0;
    Index distinct_count = 0;  // of the non-null cells; capped for measurements
    Index numeric_count = 0;
    double min = HUGE_VAL;
    double max = -HUGE_VAL;
    bool is_integer = true;
    Index digit_text_count = 0;  // non-numeric cells that contain a digit
    Index date_count = 0;
    Index distinct_text_count = 0;
    Index first_text_row = -1;      // the first non-null cell that is not a number
    Index singleton_text_row = -1;  // a category that occurs once, in a column of few categories
    bool is_date = false;
    bool is_mostly_numeric = false;  // many numbers, and a few strings such as "unknown"
    bool is_identifier = false;
    bool is_group_candidate = false;  // a repeating identifier that is not free text
    std::vector<double> values;       // one per row; NaN where the cell is not a number

    bool is_numeric() const {
        return non_null_count > 0 && 10 * numeric_count >= 9 * non_null_count;
    }
};

std::vector<ColumnProfile> profile_columns(const Table& table, int threads);

// Whether the cells are numbers with units, such as 12 kg, $5 or 45%, and so are not categories.
bool has_unit_symbols(const Table& table, Index column);

// Whether any word of a column's `name` is in `keywords`.
bool has_keyword(const std::string& name, const std::set<std::string>& keywords);

// The indices of the columns that are in none of `name_lists`. Unknown names are ignored.
std::vector<Index> list_other_columns(const Table& table,
                                      std::initializer_list<std::vector<std::string>> name_lists);

// An identifier among `columns` that repeats, preferably one whose name denotes a person.
std::optional<Index> find_group_column(const Table& table, std::span<const ColumnProfile> profiles,
                                       std::vector<Index> columns);

// The first column in which at least 90% of the cells are split names.
std::optional<Index> find_split_column(const Table& table);

}  // namespace rung
