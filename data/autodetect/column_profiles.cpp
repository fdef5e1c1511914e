// An identifier names a row or a person. A network would memorize it, so it is not a feature; and
// if it repeats, its rows belong in one split.
#include "data/autodetect/column_profiles.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <unordered_map>

#include "data/readers/hash_tables.h"
#include "data/readers/large_vector.h"
#include "data/schema/column_names.h"
#include "data/schema/split.h"
#include "data/schema/text.h"
#include "engine/core/parallel.h"
#include "engine/core/random.h"

namespace rung {
namespace {

// A column with fewer distinct values is probably categorical.
constexpr Index high_cardinality = 20;
constexpr Index max_placeholder_strings = 5;

// In descending order of the probability that such a column is the group.
const std::vector<std::string> entity_names = {
    "patient", "subject",  "participant", "person", "respondent", "pid",  "mrn",
    "user",    "customer", "client",      "case",   "study",      "group"};

enum class NameKind { plain, counter, identifier, entity };

// The index of the entity name that `name` starts with, or the size of `entity_names`.
Index find_entity_rank(const std::string& name) {
    const std::string key = make_name_key(name);
    const auto is_prefix = [&](const std::string& entity) { return key.starts_with(entity); };
    return std::ranges::find_if(entity_names, is_prefix) - entity_names.begin();
}

NameKind classify_name(const std::string& name) {
    static const std::set<std::string> suffixes = {"",       "id",   "no",   "nr", "num",
                                                   "number", "code", "name", "key"};
    static const std::set<std::string> markers = {"id", "uid", "uuid", "guid", "identifier"};
    static const std::set<std::string> counters = {"#",  "index", "idx",    "row",     "rowid",
                                                   "no", "nr",    "serial", "unnamed0"};
    // As in "studentid". The suffix alone would also match "lipid" and "paid".
    static const std::set<std::string> stems = {
        "student", "pupil",  "employee", "member", "household", "family",  "animal", "pat",
        "subj",    "sample", "record",   "image",  "item",      "product", "visit"};
    const std::string key = make_name_key(name);
    const Index rank = find_entity_rank(name);
    if (rank < std::ssize(entity_names) &&
        suffixes.contains(key.substr(entity_names[rank].size()))) {
        // Without a suffix, these may be treatments, school subjects or hours of study.
        if (key == "study") return NameKind::plain;
        return key == "group" || key == "case" || key == "subject" ? NameKind::identifier
                                                                   : NameKind::entity;
    }
    const std::vector<std::string> words = split_words(name);
    const bool has_marker =
        !words.empty() && (markers.contains(words.front()) || markers.contains(words.back()));
    const bool is_compound = key.ends_with("id") && stems.contains(key.substr(0, key.size() - 2));
    if (has_marker || is_compound || key == "name") return NameKind::identifier;
    return counters.contains(key) ? NameKind::counter : NameKind::plain;
}

// In row-major order, which is the table's memory layout.
void parse_values(const Table& table, std::vector<ColumnProfile>& profiles, int threads) {
    constexpr Index block_rows = 4096;
    const Index row_count = table.get_row_count();
    parallel_for(threads, table.get_column_count(), [&](Index column, int) {
        reserve_with_huge_pages(profiles[column].values, row_count);
        profiles[column].values.resize(row_count);
    });
    parallel_for(threads, ceil_div(row_count, block_rows), [&](Index block, int) {
        const Index end = std::min(row_count, (block + 1) * block_rows);
        for (Index row = block * block_rows; row < end; ++row) {
            for (Index column = 0; column < table.get_column_count(); ++column) {
                profiles[column].values[row] =
                    table.convert_options.parse_cell_number(table.get_cell(row, column));
            }
        }
    });
}

// The count is capped unless `is_exact`, since an exact count of a long column is slow.
Index count_distinct_numbers(const std::vector<double>& values, bool is_exact) {
    constexpr Index max_count = 2 * high_cardinality;
    std::vector<double> distinct;
    for (const double value : values) {
        // Unlike a search, a count has no branch to mispredict.
        if (std::isnan(value) || std::ranges::count(distinct, value) > 0) continue;
        distinct.push_back(value);
        if (std::ssize(distinct) == max_count) break;
    }
    if (std::ssize(distinct) < max_count || !is_exact) return std::ssize(distinct);
    distinct = values;
    std::erase_if(distinct, [](double value) { return std::isnan(value); });
    std::ranges::sort(distinct);
    return std::ranges::unique(distinct).begin() - distinct.begin();
}

// Such as 2021-03-14, 3/1/21 or 14-Mar-21, with or without a time.
bool is_date(std::string_view cell) {
    const std::string_view day = cell.substr(0, cell.find_first_of(" T"));
    const auto has_two = [&](char separator) { return std::ranges::count(day, separator) == 2; };
    if (day.size() < 6 || day.size() > 11 || !is_digit(day.front()) || !is_digit(day.back()))
        return false;
    return has_two('/') || (day.size() >= 8 && (has_two('-') || has_two('.')));
}

void count_text_cells(const Table& table, Index column, ColumnProfile& profile) {
    struct Occurrence {
        Index first_row, count;
    };
    StringCache<Occurrence> cells;
    for (Index row = 0; row < table.get_row_count(); ++row) {
        if (!std::isnan(profile.values[row])) continue;
        ++cells.try_emplace(table.get_cell(row, column), Occurrence{row, 0}).first.value().count;
    }
    const auto update_first_row = [](Index& first_row, Index row) {
        if (first_row < 0 || row < first_row) first_row = row;
    };
    std::unordered_map<std::string, Index> counts(cells.size());  // by normalized text
    for (const auto& [cell, occurrence] : cells) {
        if (table.convert_options.is_missing(cell)) continue;
        update_first_row(profile.first_text_row, occurrence.first_row);
        if (std::ranges::any_of(cell, is_digit)) profile.digit_text_count += occurrence.count;
        if (is_date(trim_whitespace(cell))) profile.date_count += occurrence.count;
        counts[normalize_name(cell)] += occurrence.count;
        profile.non_null_count += occurrence.count;
    }
    const Index distinct_count = profile.distinct_text_count = std::ssize(counts);
    if (distinct_count > high_cardinality || profile.non_null_count < 10 * distinct_count) return;
    for (const auto& [cell, occurrence] : cells) {
        if (counts[normalize_name(cell)] == 1)
            update_first_row(profile.singleton_text_row, occurrence.first_row);
    }
}

void count_cells(const Table& table, Index column, NameKind kind, ColumnProfile& profile) {
    Index count = 0;
    for (const double number : profile.values) {
        if (std::isnan(number)) continue;
        ++count;
        profile.is_integer = profile.is_integer && number == std::floor(number);
        profile.min = std::min(profile.min, number);
        profile.max = std::max(profile.max, number);
    }
    profile.non_null_count = profile.numeric_count = count;
    if (count < table.get_row_count()) count_text_cells(table, column, profile);
    const bool may_be_unique = profile.max - profile.min + 1 >= double(count);
    const bool may_identify = profile.is_integer && (kind != NameKind::plain || may_be_unique);
    profile.distinct_count =
        profile.distinct_text_count + count_distinct_numbers(profile.values, may_identify);
}

// One word with digits, such as P0042, that is not a time.
bool is_alphanumeric_id(std::string_view cell) {
    return std::ranges::any_of(cell, is_digit) && cell.find_first_of(" :") == cell.npos;
}

// A spreadsheet saves a date as text or as a day number. Only the name identifies a day number.
bool is_date_column(const std::string& name, const ColumnProfile& profile) {
    constexpr double min_day_number = 10'000;  // counted from 1900, so in 1927
    static const std::set<std::string> keywords = {"date", "datum",    "datetime", "timestamp",
                                                   "dob",  "birthday", "birthdate"};
    const bool has_date_name = has_keyword(name, keywords);
    if (profile.is_numeric()) return has_date_name && profile.min >= min_day_number;
    const Index date_count = has_date_name ? profile.digit_text_count : profile.date_count;
    return profile.non_null_count > 0 && 10 * date_count >= 9 * profile.non_null_count;
}

bool is_identifier(const ColumnProfile& profile, NameKind kind) {
    const Index distinct = profile.distinct_count;
    const Index count = profile.non_null_count;
    const bool has_many_values = distinct >= high_cardinality;
    const bool is_mostly_unique = 2 * distinct > count;
    if (profile.is_numeric() && !profile.is_integer) return false;
    if (kind == NameKind::entity) return distinct > 2;
    if (kind == NameKind::identifier) return has_many_values || is_mostly_unique;
    if (kind == NameKind::counter && distinct == count) return true;
    if (!profile.is_numeric()) {
        const bool has_codes =
            10 * profile.digit_text_count >= 9 * count && high_cardinality * distinct >= count;
        return has_many_values && (is_mostly_unique || has_codes);
    }
    // Unique integers in a dense range are row numbers, whatever the column's name.
    return has_many_values && distinct == count && profile.max - profile.min < 1.25 * double(count);
}

}  // namespace

std::vector<ColumnProfile> profile_columns(const Table& table, int threads) {
    std::vector<ColumnProfile> profiles(table.get_column_count());
    parse_values(table, profiles, threads);
    parallel_for(threads, table.get_column_count(), [&](Index column, int) {
        ColumnProfile& profile = profiles[column];
        const NameKind kind = classify_name(table.columns[column]);
        const bool is_plain = kind == NameKind::plain;
        count_cells(table, column, kind, profile);
        // A case number may look like a date, so an identifier's name takes precedence.
        profile.is_date = is_plain && is_date_column(table.columns[column], profile);
        profile.is_mostly_numeric =
            is_plain && !profile.is_numeric() &&
            profile.distinct_text_count <= max_placeholder_strings &&
            profile.distinct_count - profile.distinct_text_count >= high_cardinality;
        if (profile.is_date || profile.is_mostly_numeric) return;
        profile.is_identifier = is_identifier(profile, kind) && !has_unit_symbols(table, column);
        const Index row = profile.first_text_row;
        profile.is_group_candidate =
            profile.is_identifier && profile.distinct_count < profile.non_null_count &&
            (!is_plain ||
             (row >= 0 && is_alphanumeric_id(trim_whitespace(table.get_cell(row, column)))));
    });
    return profiles;
}

bool has_unit_symbols(const Table& table, Index column) {
    constexpr Index sample_size = 200;
    static const std::set<std::string> symbols = {"",       "%",      "$",  "\u20ac",
                                                  "\u00a3", "\u00b0", "()", "-"};
    static const std::set<std::string> units = {"mm", "cm", "m",  "km", "mg",
                                                "g",  "kg", "ml", "s",  "ms"};
    std::set<std::string_view> distinct;
    std::map<std::string, Index> affix_counts;  // by the text before and after the digits
    Index non_null_count = 0;
    Index numeric_count = 0;
    Index max_affix_count = 0;
    const Index stride = std::max<Index>(1, table.get_row_count() / sample_size);
    for (Index row = 0; row < table.get_row_count(); row += stride) {
        const std::string_view cell = trim_whitespace(table.get_cell(row, column));
        if (table.convert_options.is_missing(cell)) continue;
        ++non_null_count;
        distinct.insert(cell);
        const std::size_t first = cell.find_first_of("0123456789");
        if (first == cell.npos) continue;
        const std::size_t end = cell.find_last_of("0123456789") + 1;
        const std::string_view digits = cell.substr(first, end - first);
        if (!std::isnan(table.convert_options.parse_cell_number(cell))) {
            ++numeric_count;
        } else if (std::ranges::count(digits, '.') < 2 &&
                   digits.find_first_not_of("0123456789.,'") == cell.npos) {
            const std::string affix =
                replace_all(cell.substr(0, first), "-", "") + std::string(cell.substr(end));
            const bool has_spaced_unit = affix.starts_with(' ') && end < cell.size();
            if (has_spaced_unit || symbols.contains(std::string(trim_whitespace(affix))) ||
                (first == 0 && units.contains(affix)))
                max_affix_count = std::max(max_affix_count, ++affix_counts[affix]);
        }
    }
    return std::ssize(distinct) >= high_cardinality / 2 &&
           10 * numeric_count < 9 * non_null_count &&
           10 * (numeric_count + max_affix_count) >= 9 * non_null_count;
}

bool has_keyword(const std::string& name, const std::set<std::string>& keywords) {
    const std::vector<std::string> words = split_words(name);
    return std::ranges::find_first_of(words, keywords) != words.end();
}

std::vector<Index> list_other_columns(const Table& table,
                                      std::initializer_list<std::vector<std::string>> name_lists) {
    std::vector<Index> columns(table.columns.size());
    std::ranges::iota(columns, 0);
    for (const std::vector<std::string>& names : name_lists)
        for (const auto& name : names) std::erase(columns, table.find_column(name).value_or(-1));
    return columns;
}

std::optional<Index> find_group_column(const Table& table, std::span<const ColumnProfile> profiles,
                                       std::vector<Index> columns) {
    std::erase_if(columns, [&](Index column) { return !profiles[column].is_group_candidate; });
    if (columns.empty()) return std::nullopt;
    return std::ranges::min(columns, {}, [&](Index column) {
        const std::string& name = table.columns[column];
        return std::pair(classify_name(name) == NameKind::plain, find_entity_rank(name));
    });
}

std::optional<Index> find_split_column(const Table& table) {
    const Index row_count = table.get_row_count();
    const Index sample_size = std::min<Index>(row_count, 1000);
    for (Index column = 0; column < table.get_column_count(); ++column) {
        Index non_null_count = 0;
        Index split_count = 0;
        bool is_unambiguous = false;  // "valid" alone may be the opposite of "invalid"
        for (Index i = 0; i < sample_size; ++i) {
            // Random rows, since the splits may repeat with the period of any fixed stride.
            const Index row = sample_size == row_count ? i : Random(i).next_index(row_count);
            non_null_count += table.convert_options.is_missing(table.get_cell(row, column)) ? 0 : 1;
            const std::optional<Split> split = parse_split(table.get_cell(row, column));
            split_count += split ? 1 : 0;
            is_unambiguous = is_unambiguous || (split && split != Split::validation);
        }
        if (is_unambiguous && 10 * split_count >= 9 * non_null_count) return column;
    }
    return std::nullopt;
}

}  // namespace rung
