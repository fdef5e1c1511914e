// Chapter 5: the normal head. With Phi the normal CDF and e_i the edges of K equal bins on [-1, 1],
//
//     p_i is proportional to Phi((e_(i+1) - mu) / sigma) - Phi((e_i - mu) / sigma).
//
// The mass of a bin decreases with the distance of its center from mu. So p is unimodal for any
// weights and any input, and its mode is the bin that contains mu, whatever sigma is.
#include <numbers>

#include "examples/tutorial/chapter.h"

namespace {

using namespace rung;

// Far from mu, both CDFs round to the same value, so p is 0 and the cross-entropy is infinite. The
// head instead computes log masses in f64, from the nearer tail.
Vector compute_naive_probabilities(float mu, float sigma, int classes) {
    const auto compute_cdf = [&](int edge) {
        const float x = -1 + 2 * static_cast<float>(edge) / static_cast<float>(classes);
        return (1 + std::erf((x - mu) / sigma / std::numbers::sqrt2_v<float>)) / 2;
    };
    const float total = compute_cdf(classes) - compute_cdf(0);
    Vector p;
    for (int i = 0; i < classes; ++i) p.push_back((compute_cdf(i + 1) - compute_cdf(i)) / total);
    return p;
}

Chart make_density_chart(const Head& head, double mu, double sigma, Index classes) {
    Chart chart = make_class_chart(format_text("The normal head at mu = {}, sigma = {}", mu, sigma),
                                   {{"bin mass", compute_probabilities(head, mu, sigma, classes)}});
    // With many bins, the probabilities approximate the density.
    constexpr Index oversampling = 20;
    Series density{.name = "density", .color = 1};
    const Vector fine = compute_probabilities(head, mu, sigma, classes * oversampling);
    for (const Point& point : make_consecutive_points(fine, 0.5))
        density.points.push_back({point.x / oversampling - 0.5, point.y * oversampling});
    chart.series.push_back(density);
    return chart;
}

}  // namespace

int main(int argc, char** argv) {
    Chapter chapter(argc, argv);
    const Head head = ConfiguredHead({"normal"}, 8).head;
    const Vector naive = compute_naive_probabilities(0.3F, 0.1F, 8);
    const Vector exact = compute_probabilities(head, 0.3, 0.1, 8);
    print_row("naive, in f32", naive);
    print_row("log space, in f64", exact);
    chapter.check_claim(compute_max_difference(naive, exact) < 1e-6, "the absolute error is small");
    chapter.check_claim(naive[0] == 0 && exact[0] > 0, "only the naive p_0 underflows");
    chapter.check_claim(is_unimodal_head(head), "200 random (mu, sigma) are all unimodal");
    chapter.write_figure("normal_head", make_density_chart(head, 0.2, 0.3, 8));
    return chapter.get_exit_status();
}
