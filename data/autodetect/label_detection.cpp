#include "data/autodetect/label_detection.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>
#include <set>

#include "data/autodetect/column_profiles.h"
#include "data/readers/data_source.h"
#include "data/schema/column_names.h"
#include "engine/core/error.h"

namespace rung {
namespace {

using Names = std::vector<std::string>;

// 0 for the most probable names of a label; none for a name without a keyword.
std::optional<Index> rank_label_name(const std::string& name) {
    static const std::vector<std::set<std::string>> tiers = {
        {"label", "labels", "target", "grade"},
        {"class", "rating", "quality", "severity", "stage", "diagnosis", "kl", "stars"},
        {"level", "score", "outcome", "rank"}};
    // A name that is only a keyword ranks before any longer name, such as "tumor stage".
    const Index offset = split_words(name).size() == 1 ? 0 : std::ssize(tiers);
    for (Index tier = 0; tier < std::ssize(tiers); ++tier)
        if (has_keyword(name, tiers[tier])) return offset + tier;
    return std::nullopt;
}

// -1, -9, 8, 9, 77, 98, 99, 999 and similar values.
bool is_typical_missing_code(double value) {
    if (value != std::round(value)) return false;
    if (value == -1) return true;
    const std::string digits = format_number(std::abs(value));
    return digits.find_first_not_of("789") == std::string::npos &&
           digits.find_first_not_of(digits[0]) >= digits.size() - 1;
}

}  // namespace

DetectedLabel detect_label_column(const Table& table, const DataOptions& options, int threads) {
    constexpr Index max_class_count = 30;
    const std::vector<ColumnProfile> profiles = profile_columns(table, threads);
    const Names roles = {options.image.column, options.group.column, options.split_column};
    std::vector<Index> columns =
        list_other_columns(table, {options.ignore, options.features, roles});
    std::erase(columns, find_split_column(table).value_or(-1));
    std::erase_if(columns, [&](Index i) {
        return profiles[i].distinct_count < 2 || profiles[i].is_identifier || profiles[i].is_date;
    });
    std::map<Index, Names> names_by_rank;
    Names discrete;
    for (const Index column : columns) {
        const std::string& name = table.columns[column];
        if (const auto rank = rank_label_name(name)) names_by_rank[*rank].push_back(name);
        if (profiles[column].distinct_count <= max_class_count || !options.bins.empty())
            discrete.push_back(name);
    }
    const Names best = names_by_rank.empty() ? Names() : names_by_rank.begin()->second;
    if (best.size() == 1) return {best[0], "by its name"};
    if (best.empty() && !discrete.empty()) {
        if (columns.size() == 1) return {discrete[0], "as the only candidate"};
        Index last = table.get_column_count() - 1;
        while (profiles[last].non_null_count == 0) --last;
        if (options.image.empty() && discrete.back() == table.columns[last])
            return {discrete.back(), "only because it is the last"};
    }
    const Names& candidates = !best.empty() ? best : !discrete.empty() ? discrete : table.columns;
    throw make_config_error("cannot infer the label column; expected data.label to be one of {}",
                            quote_list(candidates, max_class_count))
        .with_location(get_source_name(table.path))
        .with_hint("Set data.label=COLUMN.");
}

Names order_numbered_classes(const Names& labels) {
    std::map<double, std::string> classes;
    std::set<std::string> affixes;
    for (const std::string& label : std::set(labels.begin(), labels.end())) {
        if (label.empty()) continue;
        const std::size_t first = label.find_first_of("0123456789");
        if (first == std::string::npos || parse_number(label)) return {};
        const auto end = std::min(label.find_first_not_of("0123456789", first), label.size());
        const std::optional<double> number = parse_number(label.substr(first, end - first));
        if (!number || !classes.emplace(*number, label).second) return {};
        // A leading number, as in 0_none and 1_mild, defines the order whatever follows it.
        affixes.insert(first == 0 ? ""
                                  : normalize_name(label.substr(0, first) + label.substr(end)));
    }
    return affixes.size() == 1 ? Names(std::from_range, std::views::values(classes)) : Names();
}

std::vector<double> find_leading_missing_codes(const std::vector<double>& values) {
    Index code_count = 0;
    for (Index n = 1; n + 2 <= std::ssize(values) && is_typical_missing_code(values[n - 1]); ++n) {
        // The other end may have codes too, whose gap is irrelevant to this end.
        Index end = std::ssize(values);
        while (end > n + 2 && is_typical_missing_code(values[end - 1])) --end;
        double max_gap = 0;
        for (Index i = n + 1; i < end; ++i)
            max_gap = std::max(max_gap, std::abs(values[i] - values[i - 1]));
        const double gap = std::abs(values[n] - values[n - 1]);
        // -1, 7 and 8 are often classes, so they require more other classes as evidence.
        const bool is_ambiguous = values[0] == -1 || values[0] == 7 || values[0] == 8;
        if (is_ambiguous && (end - n < 3 || (values[0] > 0 && (end - n < 4 || gap < 3 * max_gap))))
            continue;
        if (gap >= 2 * max_gap && 5 * gap >= std::abs(values[end - 1] - values[n])) code_count = n;
    }
    return {values.begin(), values.begin() + code_count};
}

// Sorts the rows by value and divides them into short runs, never between equal values. If the
// majority label of each run is almost always correct, the feature is a recoding of the label. One
// patient's repeated rows agree on any feature, so with many groups a run spans several of them.
bool is_label_determined(std::vector<LabeledValue> rows, int class_count, Index group_count) {
    constexpr Index min_run_rows = 5;
    constexpr Index min_baseline_errors = 15;
    const Index min_run_keys = std::min(min_run_rows, 1 + group_count / 20);
    std::ranges::sort(rows, {}, &LabeledValue::get_sort_key);
    std::vector<Index> total_counts(class_count);
    std::vector<Index> run_counts(class_count);
    Index error_count = 0;
    for (Index i = 0, start = 0, key_count = 0; i < std::ssize(rows); ++i) {
        ++total_counts[rows[i].label];
        ++run_counts[rows[i].label];
        if (i == start || rows[i].get_sort_key() != rows[i - 1].get_sort_key()) ++key_count;
        const bool is_short = i + 1 - start < min_run_rows || key_count < min_run_keys;
        const bool is_last = i + 1 == std::ssize(rows);
        if (!is_last && (is_short || rows[i + 1].value == rows[i].value)) continue;
        key_count = 0;
        error_count += i + 1 - start - std::ranges::max(run_counts);
        std::ranges::fill(run_counts, 0);
        start = i + 1;
    }
    const Index baseline_errors = std::ssize(rows) - std::ranges::max(total_counts);
    return baseline_errors >= min_baseline_errors && 10 * error_count <= baseline_errors;
}

}  // namespace rung
