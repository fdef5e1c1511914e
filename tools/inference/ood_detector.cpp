#include "tools/inference/ood_detector.h"

#include <cmath>
#include <numeric>

#include "engine/core/error.h"
#include "engine/ops/ops.h"

namespace rung {
namespace {

const float* get_feature_row(const OodInputs& batch, Index i) {
    return batch.inputs.values.elements().get_pointer<float>() +
           batch.rows[i] * batch.inputs.values.get_shape()[1];
}

// The feature is (x - mean) / stddev, so x / stddev is the feature plus `origin`.
OodColumnTransform fit_numeric_column(const FeatureColumn& column, const OodInputs& training,
                                      Index feature) {
    constexpr double tolerance = 1e-5;
    const double origin = column.mean / column.standard_deviation;
    double min_value = HUGE_VAL, min_positive = HUGE_VAL;
    for (Index i = 0; i < std::ssize(training.rows); ++i) {
        const double x = get_feature_row(training, i)[feature] + origin;
        min_value = std::min(min_value, x);
        if (x > tolerance) min_positive = std::min(min_positive, x);
    }
    if (min_value < -tolerance || min_positive == HUGE_VAL) return {};
    // If zero occurs, an offset keeps its logarithm finite.
    const double offset = min_value > tolerance ? 0 : min_positive / 2;
    return {.shift = origin + offset, .floor = min_positive / 1000};
}

// Good-Turing estimate: the rate of unseen categories is about the fraction of rows whose category
// occurs once. If that rate is high, an unseen category is no evidence of a distribution shift.
OodColumnTransform fit_categorical_column(const FeatureColumn& column, const OodInputs& training,
                                          Index feature) {
    constexpr Index rows_per_singleton = 500;
    std::vector<double> counts(column.get_feature_count());
    for (Index i = 0; i < std::ssize(training.rows); ++i) {
        const float* one_hot = get_feature_row(training, i) + feature;
        std::transform(counts.begin(), counts.end(), one_hot, counts.begin(), std::plus<>());
    }
    return {.is_included =
                rows_per_singleton * std::ranges::count(counts, 1) <= std::ssize(training.rows)};
}

constexpr Index grid_side = 8;
constexpr Index grid_cells = grid_side * grid_side;

// Computes the brightness of each grid cell from a few sampled pixels, and standardizes the values
// to remove exposure and contrast.
void compute_brightness_grid(const PreparedInputs& inputs, Index row,
                             std::span<double, grid_cells> cells) {
    constexpr Index sample_count = 4 * grid_side;
    const Shape shape = inputs.values.get_shape();
    const Index height = shape[1], width = shape[2], channels = shape[3];
    const TypedPointer pixels = inputs.values.elements();
    std::ranges::fill(cells, 0);
    for (Index i = 0; i < sample_count; ++i) {
        for (Index j = 0; j < sample_count; ++j) {
            const Index y = (2 * i + 1) * height / (2 * sample_count);
            const Index x = (2 * j + 1) * width / (2 * sample_count);
            const Index offset = ((row * height + y) * width + x) * channels;
            double& cell =
                cells[i * grid_side / sample_count * grid_side + j * grid_side / sample_count];
            // A gray pixel is added three times, since prediction stores it as RGB.
            for (Index c = 0; c < 3; ++c) cell += pixels[offset + c % channels];
        }
    }
    const double mean = std::reduce(cells.begin(), cells.end()) / grid_cells;
    for (double& cell : cells) cell -= mean;
    const double square_sum = std::transform_reduce(cells.begin(), cells.end(), cells.begin(), 0.0);
    // The floor avoids amplifying the noise of a nearly uniform image.
    const double floor = 0.04 * mean + 1 / inputs.gains[row];
    const double stddev = std::sqrt(square_sum / grid_cells) + floor;
    for (double& cell : cells) cell /= stddev;
    // The cells sum to zero, so the last is redundant. It is replaced by the image's uniformity:
    // near 0 for a photograph and 1 for a blank image, which would otherwise match the mean grid.
    cells.back() = std::pow(floor / stddev, 2);
}

Index get_descriptor_size(const Model& model, const OodInputs& batch) {
    return batch.ood_features ? batch.ood_features.get_shape()[1] + grid_cells
                              : std::ssize(model.preprocessing.get_column_transformer().columns);
}

void compute_descriptor(const Model& model, const std::vector<OodColumnTransform>& transforms,
                        const OodInputs& batch, Index i, double* descriptor) {
    if (batch.ood_features) {
        const Index channels = batch.ood_features.get_shape()[1];
        const float* means = batch.ood_features.elements().get_pointer<float>() + i * channels;
        // The logarithm expands the low range, which contains blank images.
        constexpr double log_offset = 0.2;
        for (Index c = 0; c < channels; ++c) descriptor[c] = std::log(means[c] + log_offset);
        compute_brightness_grid(batch.inputs, batch.rows[i],
                                std::span<double, grid_cells>(descriptor + channels, grid_cells));
        return;
    }
    const float* features = get_feature_row(batch, i);
    const auto& columns = model.preprocessing.get_column_transformer().columns;
    for (std::size_t index = 0; index < transforms.size(); ++index) {
        const FeatureColumn& column = columns[index];
        const OodColumnTransform& transform = transforms[index];
        const Index width = column.get_feature_count();
        double x = column.is_numeric ? *features : std::accumulate(features, features + width, 0.0);
        if (transform.floor > 0) x = std::log(std::max(x + transform.shift, transform.floor));
        descriptor[index] = transform.is_included ? x : 0;
        features += width;
    }
}

// Image datasets often contain outliers, such as inverted images, which would mask similar inputs.
// So the fit repeatedly trims the 5% with the highest scores (Rousseeuw and Van Driessen, 1999),
// and the threshold is raised to the 98.2% quantile of the distances.
MahalanobisDetector fit_trimmed_detector(const std::vector<double>& descriptors, Index width) {
    constexpr Index min_rows = 200;
    constexpr int rounds = 5;
    const Index rows = std::ssize(descriptors) / width;
    const auto get_descriptor = [&](Index row) {
        return std::span(descriptors).subspan(row * width, width);
    };
    MahalanobisDetector fit = fit_mahalanobis_detector(descriptors, width);
    if (rows < min_rows) return fit;

    std::vector<std::pair<float, Index>> ranked(rows);
    const auto rank_rows = [&] {
        for (Index row = 0; row < rows; ++row)
            ranked[row] = {compute_ood_score(fit, get_descriptor(row)), row};
        std::ranges::sort(ranked);
    };
    rank_rows();
    for (int round = 0; round < rounds; ++round) {
        std::vector<double> inliers;
        for (Index i = 0; i < rows * 95 / 100; ++i)
            inliers.append_range(get_descriptor(ranked[i].second));
        fit = fit_mahalanobis_detector(inliers, width);
        rank_rows();
    }
    const double quantile = ranked[rows * 982 / 1000].first;
    fit.threshold *= std::max(1.0, quantile * quantile);
    return fit;
}

}  // namespace

Value pool_ood_features(Graph& graph, Value feature_map) {
    const Shape shape = feature_map.get_shape();
    graph.set_label("ood_features");
    const Value totals = sum(cast(sum(feature_map, 1), DType::f32), 2);
    return reshape(totals, {shape[0], shape[3]}) * (1 / static_cast<double>(shape[1] * shape[2]));
}

OodDetector fit_ood_detector(const Model& model, const OodInputs& training) {
    OodDetector detector;
    Index feature = 0;
    for (const FeatureColumn& column : model.preprocessing.get_column_transformer().columns) {
        const auto fit_column = column.is_numeric ? fit_numeric_column : fit_categorical_column;
        detector.columns.push_back(fit_column(column, training, feature));
        feature += column.get_feature_count();
    }
    const Index width = get_descriptor_size(model, training);
    std::vector<double> descriptors(training.rows.size() * width);
    for (Index i = 0; i < std::ssize(training.rows); ++i) {
        compute_descriptor(model, detector.columns, training, i, &descriptors[i * width]);
    }
    detector.mahalanobis = training.ood_features ? fit_trimmed_detector(descriptors, width)
                                                 : fit_mahalanobis_detector(descriptors, width);
    return detector;
}

Tensor compute_ood_scores(const Model& model, const OodInputs& batch) {
    const OodDetector& detector = model.ood_detector;
    Tensor result(DType::f32, {std::ssize(batch.rows)});
    if (detector.mahalanobis.mean.empty()) return result;
    const Index width = get_descriptor_size(model, batch);
    if (width != std::ssize(detector.mahalanobis.mean)) {
        throw make_model_error("tensor familiar.mean has {} elements, expected {}",
                               detector.mahalanobis.mean.size(), width)
            .with_hint("Retrain the model.");
    }
    const Tensor buffer(DType::f64, {width});
    const std::span<double> descriptor = buffer.values<double>();
    Index i = 0;
    for (float& score : result.values<float>()) {
        compute_descriptor(model, detector.columns, batch, i++, descriptor.data());
        score = compute_ood_score(detector.mahalanobis, descriptor);
    }
    return result;
}

}  // namespace rung
