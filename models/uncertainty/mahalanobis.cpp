#include "models/uncertainty/mahalanobis.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

namespace rung {
namespace {

constexpr Index block_width = 128;
constexpr double inlier_fraction = 0.995;
// Added to each variance, as fractions of that variance and of the mean variance. They regularize S
// when rows are few, and keep a rounding error in a constant feature from scoring as OOD.
constexpr double relative_ridge = 1e-2;
constexpr double common_ridge = 1e-4;

// The offset of row i in a packed lower triangle, which is also the size of a triangle of i rows.
constexpr Index get_row_offset(Index i) { return i * (i + 1) / 2; }

double dot(const double* a, const double* b, Index count) {
    return std::transform_reduce(a, a + count, b, 0.0);
}

// Replaces the lower triangle of a symmetric matrix by its Cholesky factor.
void factorize_cholesky(double* triangle, Index size) {
    for (Index i = 0; i < size; ++i) {
        double* row = triangle + get_row_offset(i);
        for (Index j = 0; j <= i; ++j) {
            const double* previous_row = triangle + get_row_offset(j);
            const double residual = row[j] - dot(row, previous_row, j);
            row[j] = j == i ? std::sqrt(residual) : residual / previous_row[j];
        }
    }
}

// Computes the Cholesky factor of the block of features [first, first + size).
void fit_block(std::span<const double> features, const std::vector<double>& mean, Index first,
               Index size, double* triangle) {
    std::array<double, block_width> x{};
    for (Index offset = first; offset < std::ssize(features); offset += std::ssize(mean)) {
        for (Index i = 0; i < size; ++i) {
            x[i] = features[offset + i] - mean[first + i];
            for (Index j = 0; j <= i; ++j) triangle[get_row_offset(i) + j] += x[i] * x[j];
        }
    }
    double trace = 0;
    for (Index i = 0; i < size; ++i) trace += triangle[get_row_offset(i) + i];
    const double floor = common_ridge * (trace > 0 ? trace / static_cast<double>(size) : 1);
    for (Index i = 0; i < size; ++i) {
        double& variance = triangle[get_row_offset(i) + i];
        variance += relative_ridge * variance + floor;
    }
    factorize_cholesky(triangle, size);
}

// For the block that starts at feature `first`. Forward substitution gives z = L^-1 (x - mean).
double compute_squared_distance(const MahalanobisDetector& detector, const double* features,
                                Index first) {
    const Index size = std::min(block_width, std::ssize(detector.mean) - first);
    const double* row = detector.cholesky_factor.data() + get_cholesky_factor_size(first);
    double z[block_width];
    for (Index i = 0; i < size; row += ++i)
        z[i] = (features[first + i] - detector.mean[first + i] - dot(row, z, i)) / row[i];
    return dot(z, z, size);
}

// Removes a row's own contribution to the mean and to S, by the Sherman-Morrison formula.
double apply_leave_one_out(double squared, Index rows) {
    const double c = static_cast<double>(rows) / static_cast<double>(rows - 1);
    return c * c * squared / std::max(1 - c * squared, 1e-12);
}

}  // namespace

Index get_cholesky_factor_size(Index width) {
    return width / block_width * get_row_offset(block_width) + get_row_offset(width % block_width);
}

MahalanobisDetector fit_mahalanobis_detector(std::span<const double> features, Index width) {
    const Index rows = width > 0 ? std::ssize(features) / width : 0;
    if (rows < 2) return {};
    MahalanobisDetector detector{std::vector<double>(width),
                                 std::vector<double>(get_cholesky_factor_size(width))};
    for (Index i = 0; i < rows * width; ++i) detector.mean[i % width] += features[i];
    for (double& total : detector.mean) total /= static_cast<double>(rows);

    std::vector<double> distances(rows);
    for (Index first = 0; first < width; first += block_width) {
        fit_block(features, detector.mean, first, std::min(block_width, width - first),
                  detector.cholesky_factor.data() + get_cholesky_factor_size(first));
        for (Index row = 0; row < rows; ++row) {
            const double squared =
                compute_squared_distance(detector, &features[row * width], first);
            distances[row] += apply_leave_one_out(squared, rows);
        }
    }
    std::sort(distances.begin(), distances.end());
    const auto rank = static_cast<Index>(std::ceil(inlier_fraction * double(rows + 1)));
    detector.threshold = std::max(distances[std::min(rank, rows) - 1], 1e-12);
    return detector;
}

float compute_ood_score(const MahalanobisDetector& detector, std::span<const double> features) {
    double squared = 0;
    for (Index first = 0; first < std::ssize(detector.mean); first += block_width)
        squared += compute_squared_distance(detector, features.data(), first);
    return static_cast<float>(std::sqrt(squared / detector.threshold));
}

}  // namespace rung
