// Out-of-distribution (OOD) detection by the Mahalanobis distance of a feature vector x from the
// feature vectors of the training rows:
//
//     distance^2 = (x - mean)' S^-1 (x - mean) = |L^-1 (x - mean)|^2,   S = L L'
//
// S is their scatter matrix. The threshold is the 99.5% quantile of their leave-one-out distances.
#pragma once

#include <span>
#include <vector>

#include "engine/core/dtype.h"

namespace rung {

struct MahalanobisDetector {
    std::vector<double> mean;
    // The lower triangle of L, row-major. S is block-diagonal, so time and memory are linear in the
    // feature count.
    std::vector<double> cholesky_factor;
    double threshold = 1;  // on the squared distance
};

// The size of cholesky_factor for `width` features.
Index get_cholesky_factor_size(Index width);

// `features` is [rows, width].
MahalanobisDetector fit_mahalanobis_detector(std::span<const double> features, Index width);

// The distance divided by the threshold distance, so a score above 1 is OOD. Does not allocate.
float compute_ood_score(const MahalanobisDetector& detector, std::span<const double> features);

}  // namespace rung
