#include "models/uncertainty/bfgs.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace rung {
namespace {

using Vector = std::vector<double>;

constexpr int max_steps = 100;
constexpr double max_step_length = 2;
constexpr double tolerance = 1e-5;

double dot(const Vector& a, const Vector& b) {
    return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

// a + factor b
Vector add_scaled_vector(Vector a, double factor, const Vector& b) {
    for (std::size_t i = 0; i < a.size(); ++i) a[i] += factor * b[i];
    return a;
}

double compute_max_norm(const Vector& a) {
    double size = 0;
    for (const double element : a) size = std::max(size, std::abs(element));
    return size;
}

Vector multiply_matrix(const std::vector<Vector>& matrix, const Vector& x) {
    Vector y;
    for (const Vector& row : matrix) y.push_back(dot(row, x));
    return y;
}

// The BFGS update of the inverse Hessian h, for a step s that changed the gradient by y.
void update_inverse_hessian(std::vector<Vector>& h, const Vector& s, const Vector& y) {
    const double sy = dot(s, y);
    if (sy <= 1e-14) return;
    const Vector hy = multiply_matrix(h, y);
    const double scale = 1 + dot(y, hy) / sy;
    for (std::size_t i = 0; i < s.size(); ++i)
        h[i] = add_scaled_vector(add_scaled_vector(h[i], (scale * s[i] - hy[i]) / sy, s),
                                 -s[i] / sy, hy);
}

}  // namespace

Vector minimize_bfgs(const SmoothFunction& function, Vector x) {
    ValueAndGradient current = function(x);
    std::vector<Vector> inverse_hessian(x.size(), Vector(x.size()));
    for (std::size_t i = 0; i < x.size(); ++i) inverse_hessian[i][i] = 1;
    for (int step = 0; step < max_steps && compute_max_norm(current.gradient) > tolerance; ++step) {
        const Vector direction = multiply_matrix(inverse_hessian, current.gradient);
        const double slope = dot(direction, current.gradient);
        double length = std::min(1.0, max_step_length / compute_max_norm(direction));
        ValueAndGradient candidate = function(add_scaled_vector(x, -length, direction));
        // The Armijo condition, negated so that NaN fails it.
        while (!(candidate.value <= current.value - 1e-4 * length * slope)) {
            length /= 4;
            if (!(length * compute_max_norm(direction) > tolerance)) return x;
            candidate = function(add_scaled_vector(x, -length, direction));
        }
        update_inverse_hessian(inverse_hessian,
                               add_scaled_vector(Vector(x.size()), -length, direction),
                               add_scaled_vector(candidate.gradient, -1, current.gradient));
        x = add_scaled_vector(x, -length, direction);
        current = std::move(candidate);
    }
    return x;
}

}  // namespace rung
