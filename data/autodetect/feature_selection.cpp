#include "data/autodetect/feature_selection.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "data/readers/data_source.h"
#include "data/schema/column_names.h"
#include "engine/core/error.h"

namespace rung {
namespace {

std::set<Index> require_columns(const Table& table, const std::vector<std::string>& names,
                                std::string_view key) {
    std::set<Index> columns;
    for (const std::string& name : names) columns.insert(table.require_column(name, key));
    return columns;
}

// A cross-validation fold index is meaningless for a new row, and may leak the label. A skinfold
// thickness or a runner's split time has more distinct values, or fractions.
bool is_fold_column(const std::string& name, const ColumnProfile& profile) {
    constexpr Index max_folds = 20;
    static const std::set<std::string> stems = {"fold",    "folds",   "kfold",     "cvfold",
                                                "split",   "cvsplit", "stratfold", "testfold",
                                                "istrain", "istest"};
    std::string key = make_name_key(name);
    for (const std::string_view suffix : {"id", "no", "nr", "num", "number", "idx", "index"})
        if (key.ends_with(suffix)) key.resize(key.size() - suffix.size());
    const auto is_fold_index = [](double value) {
        return std::isnan(value) || (std::abs(value) <= max_folds && value == std::round(value));
    };
    return stems.contains(key) && profile.distinct_count <= max_folds &&
           std::ranges::all_of(profile.values, is_fold_index);
}

struct ColumnRoles {
    std::set<Index> features, ignored, categorical;
    std::optional<Index> label, group, split;
};

// Null for a feature.
const char* find_exclusion_reason(const Table& table, Index column, const ColumnProfile& profile,
                                  const ColumnRoles& roles) {
    const char* role = column == roles.label            ? "the label"
                       : column == roles.group          ? "the group"
                       : column == roles.split          ? "the split"
                       : roles.ignored.contains(column) ? "in data.ignore"
                                                        : nullptr;
    if (role != nullptr && roles.features.contains(column)) {
        throw make_config_error(
            "data.features contains column {}, which is {}; expected a column with no other role",
            quote_text(table.columns[column]), role)
            .with_location(get_source_name(table.path))
            .with_hint("Remove it from data.features.");
    }
    if (role != nullptr) return role;
    if (!roles.features.empty())
        return roles.features.contains(column) ? nullptr : "not in data.features";
    if (profile.non_null_count == 0) return "empty";
    if (profile.distinct_count == 1 && profile.non_null_count == table.get_row_count())
        return "constant";
    if (roles.categorical.contains(column)) return nullptr;
    if (profile.is_date) return "a date";
    if (is_fold_column(table.columns[column], profile)) return "a cross-validation fold index";
    return profile.is_identifier ? "an identifier" : nullptr;
}

// For a column that data.categorical does not list.
std::optional<Error> find_type_error(const Table& table, Index column,
                                     const ColumnProfile& profile) {
    if (profile.first_text_row < 0) return std::nullopt;
    const std::string& name = table.columns[column];
    const std::string_view cell = table.get_cell(profile.first_text_row, column);
    if (profile.is_numeric()) return make_non_numeric_error(cell, name);
    if (has_unit_symbols(table, column)) {
        return make_data_error(
                   "column {} has units, symbols or thousands separators, as in {}; expected plain "
                   "numbers",
                   quote_text(name), quote_text(cell))
            .with_hint("Save plain numbers, or add the column to data.categorical or data.ignore.");
    }
    if (!profile.is_mostly_numeric) return std::nullopt;
    return make_data_error(
               "column {} is mostly numeric, but contains text such as {}; expected numbers",
               quote_text(name), quote_text(cell))
        .with_hint(
            "Add the text to data.missing, or the column to data.categorical or data.ignore.");
}

}  // namespace

FeatureSelection select_features(const Table& table, std::span<const ColumnProfile> profiles,
                                 const DataOptions& options) {
    const ColumnRoles roles{
        require_columns(table, options.features, "data.features"),
        require_columns(table, options.ignore, "data.ignore"),
        require_columns(table, options.categorical, "data.categorical"),
        table.find_column(options.label.column),
        options.group.empty() ? std::nullopt : table.find_column(options.group.column),
        options.split_column.empty() ? find_split_column(table)
                                     : table.find_column(options.split_column)};
    std::string excluded;
    // Sorted by name, so that reordering the columns does not change the model.
    std::set<std::pair<std::string, Index>> selected;
    for (Index column = 0; column < table.get_column_count(); ++column) {
        const std::string& name = table.columns[column];
        const char* reason = find_exclusion_reason(table, column, profiles[column], roles);
        if (reason == nullptr) {
            selected.emplace(options.header ? make_name_key(name) : "", column);
        } else if (column != roles.label) {
            excluded +=
                format_text("{}{} ({})", excluded.empty() ? "" : ", ", quote_text(name), reason);
        }
    }
    if (selected.empty()) {
        throw make_data_error("the table has 0 feature columns, expected at least 1{}",
                              excluded.empty() ? "" : "; excluded " + excluded)
            .with_location(get_source_name(table.path))
            .with_hint("List columns in data.features, or set data.image to the image column.");
    }
    const std::multiset<std::string_view> names(table.columns.begin(), table.columns.end());
    FeatureSelection selection;
    std::vector<std::string> categorical;
    for (const auto& [key, column] : selected) {
        const ColumnProfile& profile = profiles[column];
        const std::string& name = table.columns[column];
        // The model finds its columns by name, so a duplicate name is an error.
        if (names.count(name) > 1) table.require_column(name, "the model");
        const bool is_forced = roles.categorical.contains(column);
        if (const auto error = is_forced ? std::nullopt : find_type_error(table, column, profile)) {
            const std::string location = table.format_location(profile.first_text_row);
            selection.errors.push_back(error->with_location(location).get_diagnostic());
        }
        const bool is_numeric = profile.is_numeric() && !is_forced;
        selection.columns.push_back(column);
        selection.transformer.columns.push_back({.name = name, .is_numeric = is_numeric});
        if (!is_numeric) categorical.push_back(name);
        if (const Index row = profile.singleton_text_row; row >= 0 && !is_numeric) {
            selection.diagnostics.push_back(format_text(
                "{}: no other row has the category {} in column {}. Check it for a typo.",
                table.format_location(row), quote_text(table.get_cell(row, column)),
                quote_text(name)));
        }
    }
    selection.diagnostics.push_back(format_text(
        "Features: {} numeric and {} categorical{}.", selected.size() - categorical.size(),
        categorical.size(), categorical.empty() ? "" : " (" + quote_list(categorical) + ")"));
    if (!excluded.empty()) selection.diagnostics.push_back("Excluded columns: " + excluded + ".");
    return selection;
}

}  // namespace rung
