#include "data/dataset/encode_rows.h"

#include <cmath>
#include <mutex>
#include <set>

#include "data/readers/data_source.h"
#include "data/readers/diagnostics.h"
#include "data/readers/hash_tables.h"
#include "data/transforms/cell_encoding.h"
#include "engine/core/parallel.h"

namespace rung {
namespace {

void fit_numeric_column(FeatureColumn& feature, const std::vector<double>& values,
                        std::span<const Index> rows) {
    // long double keeps the square of any double finite.
    long double sum = 0;
    Index count = 0;
    double min = HUGE_VAL;
    double max = -HUGE_VAL;
    for (const Index row : rows) {
        if (std::isnan(values[row])) continue;
        sum += values[row];
        ++count;
        min = std::min(min, values[row]);
        max = std::max(max, values[row]);
    }
    feature.add_indicator = count < std::ssize(rows);
    if (count == 0) return;
    const long double mean = sum / count;
    long double squares = 0;
    for (const Index row : rows)
        if (!std::isnan(values[row])) squares += (values[row] - mean) * (values[row] - mean);
    feature.mean = static_cast<double>(mean);
    const auto stddev = static_cast<double>(std::sqrt(squares / count));
    feature.standard_deviation = min == max || stddev == 0 ? 1 : stddev;  // it may underflow
}

void fit_categorical_column(FeatureColumn& feature, const Table& table, Index column,
                            std::span<const Index> rows) {
    std::set<std::string> categories;
    StringCache<bool> is_missing;
    for (const Index row : rows) {
        const std::string_view cell = table.get_cell(row, column);
        feature.add_indicator |= get_or_compute_entry(is_missing, cell, [&] {
            if (table.convert_options.is_missing(cell)) return true;
            categories.insert(table.convert_options.normalize_category(cell));
            return false;
        });
        if (std::ssize(categories) <= max_categories) continue;
        throw make_data_error("column {0} has more than {1} categories, expected at most {1}",
                              quote_text(feature.name), max_categories)
            .with_location(get_source_name(table.path))
            .with_hint("Merge categories, or add the column to data.ignore.");
    }
    feature.categories.assign(categories.begin(), categories.end());
}

// Encodes consecutive rows one column at a time, so that all cells take the same branches.
// `index` is the column's index in the transformer, and `offset` that of its first feature.
struct BlockEncoder {
    const Table& table;
    std::span<const Index> rows;
    Index stride;
    float* features;
    std::uint64_t* hashes;
    std::map<Index, Diagnostic> errors;  // the first of each invalid row

    // `parsed` may be empty.
    void encode_numbers(const FeatureColumn& feature, std::size_t index, Index column, Index offset,
                        std::span<const double> parsed) {
        for (Index i = 0; i < std::ssize(rows); ++i) {
            const double value =
                parsed.empty()
                    ? table.convert_options.parse_cell_number(table.get_cell(rows[i], column))
                    : parsed[rows[i]];
            const EncodedCell cell = std::isnan(value) ? encode_non_number(feature, i, column)
                                                       : encode_number(feature, value);
            cell.add_to_row(features + i * stride + offset, hashes[i], index);
        }
    }

    // Returns the number of cells with an unknown category.
    Index encode_categories(const FeatureColumn& feature, std::size_t index, Index column,
                            Index offset) {
        StringCache<EncodedCell> cache;
        Index unknown_count = 0;
        for (Index i = 0; i < std::ssize(rows); ++i) {
            const std::string_view text = table.get_cell(rows[i], column);
            const EncodedCell cell = get_or_compute_entry(
                cache, text, [&] { return encode_cell(feature, text, table.convert_options); });
            cell.add_to_row(features + i * stride + offset, hashes[i], index);
            if (cell.feature_index < 0 && cell.value_hash != missing_value_hash) ++unknown_count;
        }
        return unknown_count;
    }

    EncodedCell encode_non_number(const FeatureColumn& feature, Index i, Index column) {
        auto cell = catch_user_error([&] {
            return encode_cell(feature, table.get_cell(rows[i], column), table.convert_options);
        });
        if (cell) return *cell;
        cell.error().location = table.format_location(rows[i]);
        errors.try_emplace(i, cell.error());
        return {};
    }
};

}  // namespace

void fit_column_transformer(ColumnTransformer& transformer, const TableView& view, int threads) {
    parallel_for(threads, std::ssize(transformer.columns), [&](Index i, int) {
        FeatureColumn& feature = transformer.columns[i];
        if (feature.is_numeric) return fit_numeric_column(feature, view.numbers[i], view.rows);
        fit_categorical_column(feature, view.table, view.columns[i], view.rows);
    });
}

EncodedRows encode_rows(const ColumnTransformer& transformer, const TableView& view, int threads) {
    constexpr Index block_rows = 512;
    const Index count = std::ssize(view.rows);
    const Index stride = transformer.get_feature_count();
    const TensorType type{DType::f32, {count, stride}};
    EncodedRows encoded{.features = {type, allocate_host(type.get_byte_count())},
                        .hashes = std::vector<std::uint64_t>(count),
                        .unknown_category_counts = std::vector<Index>(view.columns.size())};
    std::mutex mutex;
    parallel_for(threads, ceil_div(count, block_rows), [&](Index block_index, int) {
        const Index first = block_index * block_rows;
        BlockEncoder block{view.table,
                           view.rows.subspan(first, std::min(block_rows, count - first)), stride,
                           encoded.features.elements().get_pointer<float>() + first * stride,
                           &encoded.hashes[first]};
        std::fill_n(block.features, block.rows.size() * stride, 0.0F);
        Index offset = 0;
        for (std::size_t c = 0; c < view.columns.size(); ++c) {
            const FeatureColumn& feature = transformer.columns[c];
            if (feature.is_numeric) {
                block.encode_numbers(
                    feature, c, view.columns[c], offset,
                    view.numbers.empty() ? std::span<const double>() : view.numbers[c]);
            } else if (const Index unknown =
                           block.encode_categories(feature, c, view.columns[c], offset)) {
                const std::scoped_lock lock(mutex);
                encoded.unknown_category_counts[c] += unknown;
            }
            offset += feature.get_feature_count();
        }
        for (auto& [i, error] : block.errors) {
            std::fill_n(block.features + i * stride, stride, 0.0F);
            block.hashes[i] = 0;
            const std::scoped_lock lock(mutex);
            encoded.errors[first + i] = std::move(error);
        }
    });
    return encoded;
}

}  // namespace rung
