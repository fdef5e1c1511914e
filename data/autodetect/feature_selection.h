// Selects the columns of a table that are the network's features.
#pragma once

#include "data/autodetect/column_profiles.h"
#include "data/readers/data_options.h"
#include "data/transforms/column_transformer.h"
#include "engine/core/diagnostic.h"

namespace rung {

struct FeatureSelection {
    ColumnTransformer transformer;  // with names and types, and no statistics
    std::vector<Index> columns;     // the table's index of each of the transformer's columns
    std::vector<std::string> diagnostics;
    std::vector<Diagnostic> errors;
};

// `options` names the label, group and split columns, including any that were inferred.
FeatureSelection select_features(const Table& table, std::span<const ColumnProfile> profiles,
                                 const DataOptions& options);

}  // namespace rung
