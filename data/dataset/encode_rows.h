// Converts a table's rows to features, for training and for prediction.
#pragma once

#include <map>

#include "data/readers/table.h"
#include "data/transforms/column_transformer.h"
#include "engine/core/diagnostic.h"
#include "engine/core/tensor.h"

namespace rung {

constexpr Index max_categories = 1000;

struct TableView {
    const Table& table;
    std::span<const Index> rows;
    std::span<const Index> columns;  // the table's index of each of the transformer's columns
    std::span<const std::vector<double>> numbers;  // those columns, if already parsed
};

struct EncodedRows {
    Tensor features;  // f32 [rows, features]
    std::vector<std::uint64_t> hashes;
    std::map<Index, Diagnostic> errors;          // of invalid rows, whose features and hash are 0
    std::vector<Index> unknown_category_counts;  // per column
};

// Sets the means, standard deviations and categories from the view, which must have `numbers`.
void fit_column_transformer(ColumnTransformer& transformer, const TableView& view, int threads);

EncodedRows encode_rows(const ColumnTransformer& transformer, const TableView& view, int threads);

}  // namespace rung
