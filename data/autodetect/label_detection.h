// Heuristics for the label column, the class order, missing-value codes and target leakage.
#pragma once

#include <tuple>

#include "data/readers/data_options.h"
#include "data/readers/table.h"

namespace rung {

struct DetectedLabel {
    std::string column;
    const char* reason;
};

// Throws an invalid_config error that lists the candidates if the column is ambiguous.
DetectedLabel detect_label_column(const Table& table, const DataOptions& options, int threads);

// The distinct labels in numeric order, if they differ only in one number, such as 1930s or
// grade_2. Otherwise empty.
std::vector<std::string> order_numbered_classes(const std::vector<std::string>& labels);

// `values` are the distinct labels, sorted in either direction. Returns the leading ones that look
// like missing-value codes and that the widest gap separates from the others.
std::vector<double> find_leading_missing_codes(const std::vector<double>& values);

struct LabeledValue {
    double value;
    std::int32_t label, group;
    auto get_sort_key() const { return std::tuple(value, label, group); }
};

// Whether one feature's values predict the label almost perfectly.
bool is_label_determined(std::vector<LabeledValue> rows, int class_count, Index group_count);

}  // namespace rung
