#include "data/schema/label_encoder.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <ranges>

#include "data/schema/text.h"
#include "engine/core/error.h"

namespace rung {
namespace {

// More distinct values indicate a continuous measurement instead of grades.
constexpr Index max_integer_classes = 256;
constexpr Index max_fractional_classes = 50;

// Maps each label value to its shortest text.
using NumericLabels = std::map<double, std::string>;

NumericLabels parse_numeric_labels(const std::vector<std::string>& labels) {
    NumericLabels numbers;
    for (const std::string& label : labels) {
        const std::optional<double> number = parse_number(label);
        if (!number) {
            std::vector<std::string> distinct_labels;
            for (const std::string& other : labels) {
                if (std::ranges::contains(distinct_labels, other)) continue;
                distinct_labels.push_back(other);
                if (std::ssize(distinct_labels) == max_classes) break;
            }
            throw make_data_error(
                "cannot infer the order of non-numeric labels ({}); expected data.classes to be "
                "set",
                quote_list(distinct_labels))
                .with_hint("List them in data.classes, lowest first.");
        }
        const std::string_view text = trim_whitespace(label);
        std::string& name = numbers[*number];
        if (name.empty() || text.size() < name.size()) name = text;
    }
    return numbers;
}

bool is_integer_value(double value) { return std::abs(value) < 1e15 && value == std::round(value); }

void complete_integer_sequence(NumericLabels& numbers) {
    const auto min_value = static_cast<Index>(numbers.begin()->first);
    const auto max_value = static_cast<Index>(numbers.rbegin()->first);
    Index step = 0;
    for (const auto& entry : numbers) step = std::gcd(step, Index(entry.first) - min_value);
    if ((max_value - min_value) / step + 1 > 3 * std::ssize(numbers)) return;
    for (Index value = min_value; value < max_value; value += step) {
        numbers.emplace(static_cast<double>(value), std::to_string(value));
    }
}

std::vector<std::string> infer_classes(const std::vector<std::string>& labels) {
    NumericLabels numbers = parse_numeric_labels(labels);
    if (numbers.size() < 2) {
        throw make_data_error("expected at least 2 classes, got only one class{}",
                              numbers.empty() ? "" : ", " + quote_text(numbers.begin()->second))
            .with_hint("Check data.label.");
    }
    const bool is_integer = std::ranges::all_of(std::views::keys(numbers), is_integer_value);
    const Index max_count = is_integer ? max_integer_classes : max_fractional_classes;
    if (std::ssize(numbers) > max_count) {
        throw make_data_error("the labels have {} values from {} to {}, expected at most {}",
                              numbers.size(), numbers.begin()->first, numbers.rbegin()->first,
                              max_count)
            .with_hint("Discretize them with data.bins, or check data.label.");
    }
    if (is_integer) complete_integer_sequence(numbers);
    std::vector<std::string> classes;
    for (const auto& [value, name] : numbers) {
        // Data frames write the integer 3 as 3.0, but zero padding, as in 03, is intentional.
        const bool needs_reformatting =
            is_integer && name.find_first_not_of("-0123456789") != std::string::npos;
        classes.push_back(needs_reformatting ? format_number(value) : name);
    }
    return classes;
}

void check_classes(const std::vector<std::string>& classes) {
    if (classes.size() < 2 || classes.size() > max_classes) {
        throw make_config_error("expected 2 to {} classes, got {}", max_classes, classes.size())
            .with_hint("Check data.classes and data.bins.");
    }
    const LabelEncoder encoder{classes, {}};
    for (int i = 0; i < encoder.get_class_count(); ++i) {
        if (trim_whitespace(classes[i]).empty() || encoder.find_class_index(classes[i]) != i) {
            throw make_config_error(
                "empty or duplicate class {} in data.classes; expected unique, non-empty names",
                quote_text(classes[i]));
        }
    }
}

}  // namespace

std::optional<int> LabelEncoder::find_class_index(std::string_view label) const {
    const std::optional<double> number = parse_number(label);
    if (number && !bins.empty()) {
        return static_cast<int>(std::ranges::upper_bound(bins, *number) - bins.begin());
    }
    label = trim_whitespace(label);
    for (int i = 0; i < get_class_count(); ++i) {
        if (number ? parse_number(classes[i]) == number : trim_whitespace(classes[i]) == label)
            return i;
    }
    const std::string key = normalize_name(label);
    if (std::ranges::count(classes, key, normalize_name) != 1) return std::nullopt;
    return static_cast<int>(std::ranges::find(classes, key, normalize_name) - classes.begin());
}

std::string LabelEncoder::to_string() const {
    std::string text;
    for (int i = 0; i < get_class_count(); ++i) {
        text += (i > 0 ? " < " : "") + escape_control_characters(classes[i]);
        if (bins.empty()) continue;
        text += format_text(" ({} {})", i == 0 ? "below" : "from", bins[std::max(i - 1, 0)]);
    }
    return text;
}

LabelEncoder fit_label_encoder(const std::vector<std::string>& labels,
                               const std::vector<std::string>& classes,
                               const std::vector<double>& bins, const std::string& source) try {
    if (bins.empty() && classes.empty()) return {infer_classes(labels), {}};
    const auto pair = std::ranges::adjacent_find(bins, std::greater_equal<>());
    if (pair != bins.end())
        throw make_config_error("data.bins must be strictly increasing, got {} then {}", pair[0],
                                pair[1]);
    LabelEncoder encoder{classes, bins};
    for (std::size_t i = 0; classes.empty() && i <= bins.size(); ++i) {
        encoder.classes.push_back(std::to_string(i));
    }
    if (!bins.empty() && encoder.classes.size() != bins.size() + 1) {
        throw make_config_error("data.bins defines {} classes, but data.classes has {}",
                                bins.size() + 1, classes.size())
            .with_hint("Name every class, or omit data.classes.");
    }
    check_classes(encoder.classes);
    return encoder;
} catch (const Error& error) {
    throw error.with_location(source);
}

}  // namespace rung
