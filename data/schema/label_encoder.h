// Maps labels to the indices of ordered classes.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace rung {

constexpr int max_classes = 1000;

struct LabelEncoder {
    std::vector<std::string> classes;  // in ascending order
    std::vector<double> bins;  // optional lower bounds of classes 1, 2, ..., for numeric labels

    int get_class_count() const { return static_cast<int>(classes.size()); }

    // `3`, `3.0` and ` 3` are the same label, and text is matched case-insensitively.
    std::optional<int> find_class_index(std::string_view label) const;

    // For example, "1 < 2 < 3".
    std::string to_string() const;

    bool operator==(const LabelEncoder&) const = default;
};

// Uses `classes` and `bins` if set. Otherwise sorts numeric labels, and completes an evenly spaced
// integer sequence if at least a third of it occurs. `source` is the location in error messages.
LabelEncoder fit_label_encoder(const std::vector<std::string>& labels,
                               const std::vector<std::string>& classes,
                               const std::vector<double>& bins, const std::string& source);

}  // namespace rung
