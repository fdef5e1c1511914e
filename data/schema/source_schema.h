// The structure of the training data, stored so that new data of the same kind is read identically.
#pragma once

#include <string>
#include <vector>

#include "engine/core/dtype.h"

namespace rung {

// A column name, or a regular expression whose first group is read from an image's relative path.
struct FieldSelector {
    std::string column;
    std::string pattern;

    bool empty() const { return column.empty() && pattern.empty(); }
};

struct SourceSchema {
    bool has_header = true;
    Index column_count = 0;  // only for a table without a header
    std::string delimiter;
    std::string encoding;
    std::vector<std::string> missing_values;
    FieldSelector image;
    FieldSelector label;
    FieldSelector group;
    std::string split_column;
};

}  // namespace rung
