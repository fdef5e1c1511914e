#include "tools/compare/scoring.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "data/autodetect/csv_dialect.h"
#include "data/schema/text.h"
#include "engine/core/error.h"
#include "models/metrics/confidence_intervals.h"
#include "tools/evaluation/referrals.h"

namespace rung {
namespace {

using StringList = std::vector<std::string>;

// Returns CLASS for a column named p_CLASS.
std::optional<std::string> parse_probability_column_name(std::string_view column) {
    column = trim_whitespace(column);
    if (column.size() < 3 || !normalize_name(column).starts_with("p_")) return std::nullopt;
    return std::string(column.substr(2));
}

// In column order, unless they are numbers in lexicographic order, such as p_1, p_10, p_2.
StringList get_probability_column_classes(const Table& table) {
    StringList classes;
    for (const std::string& column : table.columns) {
        if (const auto name = parse_probability_column_name(column)) classes.push_back(*name);
    }
    const auto is_number = [](const std::string& name) { return parse_number(name).has_value(); };
    if (std::ranges::is_sorted(classes) && std::ranges::all_of(classes, is_number)) {
        std::ranges::sort(classes, {}, [](const std::string& name) { return parse_number(name); });
    }
    return classes;
}

class Scorer {
public:
    Scorer(const std::filesystem::path& path, int threads)
        : table_(read_table(path, {.encoding = binary_encoding}, threads)),
          label_column_(table_.require_column("label", "score")),
          grade_column_(table_.require_column("grade", "score")) {}

    ScoringResult compute_score(const StringList& classes) {
        for (Index row = 0; row < table_.get_row_count(); ++row) {
            if (!is_blank(row, label_column_, classes) && !is_blank(row, grade_column_, classes))
                rows_.push_back(row);
        }
        if (rows_.empty()) {
            throw make_data_error("0 of {} rows have both a label and a grade; expected at least 1",
                                  table_.get_row_count())
                .with_location(table_.path.string())
                .with_hint("Run prediction on labelled data.");
        }
        label_encoder_ =
            make_label_encoder(classes.empty() ? get_probability_column_classes(table_) : classes);
        const std::vector<Index> columns = find_probability_columns();
        std::vector<std::int32_t> labels, grades;
        std::vector<float> probabilities;
        for (const Index row : rows_) {
            labels.push_back(get_class_index(row, label_column_));
            grades.push_back(get_class_index(row, grade_column_));
            if (!columns.empty()) read_probabilities(row, columns, probabilities);
        }
        const std::vector<ClassInterval> intervals = read_intervals();
        LabeledPredictions predictions{label_encoder_.get_class_count(), labels, grades,
                                       probabilities, intervals};
        if (const auto refer = table_.find_column("refer")) add_referrals(*refer, predictions);
        return {label_encoder_, compute_metrics_with_intervals(predictions),
                table_.get_row_count() - std::ssize(rows_)};
    }

private:
    std::string get_cell_text(Index row, Index column) const {
        const auto cell = unescape_csv_cell(trim_whitespace(table_.get_cell(row, column)));
        const double number = table_.convert_options.parse_cell_number(cell);
        return std::isnan(number) ? std::string(cell) : format_number(number);
    }

    // A missing-value marker such as NA may be a class name.
    bool is_blank(Index row, Index column, const StringList& classes) const {
        const std::string_view cell = trim_whitespace(table_.get_cell(row, column));
        return table_.convert_options.is_missing(cell) && !std::ranges::contains(classes, cell) &&
               (cell.empty() || !table_.find_column("p_" + std::string(cell)));
    }

    LabelEncoder make_label_encoder(const StringList& classes) const {
        if (classes.size() == 1) {
            throw make_argument_error("expected at least 2 classes, got only {}",
                                      quote_text(classes[0]))
                .with_location(table_.path.string())
                .with_hint("Add a p_ column for each class, or list the classes.");
        }
        StringList values;
        if (classes.empty()) {
            for (const Index row : rows_) values.push_back(get_cell_text(row, label_column_));
            for (const Index row : rows_) values.push_back(get_cell_text(row, grade_column_));
            check_grades_are_integers(values);
        }
        try {
            return fit_label_encoder(values, classes, {}, table_.path.string());
        } catch (const Error& error) {
            // The original hint names config keys, which do not apply here.
            throw error.with_code(ErrorCode::invalid_argument)
                .with_hint("List the classes in ascending order, without duplicates.");
        }
    }

    // Otherwise each unrounded regression output would become a class.
    void check_grades_are_integers(const StringList& labels_and_grades) const {
        const auto first = std::ranges::find_if(labels_and_grades, [](const std::string& text) {
            return std::fmod(parse_number(text).value_or(0), 1) != 0;
        });
        const Index index = first - labels_and_grades.begin() - std::ssize(rows_);
        if (first == labels_and_grades.end() || index < 0) return;
        throw make_argument_error("the grade is {}; expected an integer, like the labels", *first)
            .with_location(table_.format_location(rows_[index]))
            .with_hint("Round the grades, or list the classes.");
    }

    // Returns one column index per class, or an empty vector if there is no p_ column.
    std::vector<Index> find_probability_columns() const {
        std::vector<Index> columns(label_encoder_.get_class_count(), -1);
        for (Index column = 0; column < table_.get_column_count(); ++column) {
            const auto name = parse_probability_column_name(table_.columns[column]);
            if (const auto index = name ? label_encoder_.find_class_index(*name) : std::nullopt)
                columns[*index] = column;
        }
        if (std::ranges::count(columns, -1) == label_encoder_.get_class_count()) return {};
        const auto missing = std::ranges::find(columns, -1);
        if (missing == columns.end()) return columns;
        throw make_data_error("missing column {}; expected a p_ column for every class or for none",
                              quote_text("p_" + label_encoder_.classes[missing - columns.begin()]))
            .with_location(table_.path.string());
    }

    // Empty unless every row has a class in both `low` and `high`, since other tools may use these
    // column names for other values.
    std::vector<ClassInterval> read_intervals() {
        const auto low = table_.find_column("low"), high = table_.find_column("high");
        std::vector<ClassInterval> intervals;
        for (std::size_t i = 0; low && high && i < rows_.size(); ++i) {
            const auto first = find_class(rows_[i], *low), last = find_class(rows_[i], *high);
            if (!first || !last || *first > *last) return {};
            intervals.push_back({*first, *last});
        }
        return intervals;
    }

    void add_referrals(Index column, LabeledPredictions& predictions) const {
        std::vector<ReferralReason> reasons;
        for (const Index row : rows_) {
            const auto reason =
                parse_referral_reason(trim_whitespace(table_.get_cell(row, column)));
            if (!reason) return;
            reasons.push_back(*reason);
        }
        add_referral_metrics(reasons, predictions);
    }

    std::optional<int> find_class(Index row, Index column) {
        const auto [entry, is_new] = class_index_cache_.try_emplace(table_.get_cell(row, column));
        if (is_new) entry->second = label_encoder_.find_class_index(get_cell_text(row, column));
        return entry->second;
    }

    std::int32_t get_class_index(Index row, Index column) {
        if (const std::optional<int> found = find_class(row, column)) return *found;
        throw make_argument_error(
            "the {} {} is not among the classes {}", column == label_column_ ? "label" : "grade",
            quote_text(get_cell_text(row, column)), label_encoder_.to_string())
            .with_location(table_.format_location(row))
            .with_hint("Correct the value, or list the classes.");
    }

    void read_probabilities(Index row, const std::vector<Index>& columns,
                            std::vector<float>& probabilities) const {
        double sum = 0;
        for (const Index column : columns) {
            const double p = table_.convert_options.parse_cell_number(table_.get_cell(row, column));
            if (std::isnan(p) || p < 0 || p > 1 + 1e-6) {
                throw make_data_error("column {} must be a probability in [0, 1], got {}",
                                      quote_text(table_.columns[column]),
                                      quote_text(table_.get_cell(row, column)))
                    .with_location(table_.format_location(row));
            }
            probabilities.push_back(static_cast<float>(p));
            sum += p;
        }
        // The tolerance allows for probabilities rounded to two decimals.
        if (std::abs(sum - 1) > std::min(0.1, 0.00501 * label_encoder_.get_class_count())) {
            throw make_data_error("the class probabilities sum to {:.3g}, expected 1", sum)
                .with_location(table_.format_location(row))
                .with_hint("Each p_ column must hold the probability of one class.");
        }
    }

    Table table_;
    Index label_column_, grade_column_;
    std::vector<Index> rows_;  // those with a label and a grade
    LabelEncoder label_encoder_;
    std::map<std::string_view, std::optional<int>> class_index_cache_;
};

}  // namespace

ScoringResult score_predictions(const std::filesystem::path& path, const StringList& classes,
                                int threads) {
    return Scorer(path, threads).compute_score(classes);
}

}  // namespace rung
