// Chapter 4: softmax and proportional odds can both be multimodal.
//
// Softmax represents any distribution, with logits log p. Proportional odds (McCullagh, 1980) cuts
// a logistic density centered on the score f into bins at learned thresholds. The density is
// unimodal, but the bin masses need not be: a rare class gets a narrow bin, and the outer bins are
// unbounded. Chapter 5 therefore uses equal, bounded bins.
#include "examples/tutorial/chapter.h"

namespace {

using namespace rung;

// P(y <= j) = sigmoid(alpha_j - f), and p_j = P(y <= j) - P(y <= j - 1).
Vector compute_proportional_odds(double f, const Vector& thresholds) {
    Graph graph;
    const Value alpha = graph.constant(Tensor::of({std::ssize(thresholds)}, thresholds));
    const Value zero = graph.add_filled_constant(DType::f64, {1}, 0);
    const Value cdf = concatenate({zero, sigmoid(alpha - f), zero + 1});
    return evaluate_value(drop_first(cdf) - drop_last(cdf));
}

}  // namespace

int main(int argc, char** argv) {
    Chapter chapter(argc, argv);
    Graph graph;
    const Vector unconstrained =
        evaluate_value(softmax(graph.constant(Tensor::of<double>({5}, {1, 2, 0, 1.8, 0.5}))));
    const Vector narrow = compute_proportional_odds(0, {-2, -0.2, 0.2, 2});
    const Vector even = compute_proportional_odds(0, {-0.9, -0.3, 0.3, 0.9});
    print_row("softmax", unconstrained);
    print_row("a narrow middle bin", narrow);
    print_row("evenly spaced", even);

    chapter.check_claim(!is_unimodal_vector(unconstrained), "softmax can be multimodal");
    chapter.check_claim(!is_unimodal_vector(narrow), "a narrow bin is a local minimum");
    chapter.check_claim(!is_unimodal_vector(even), "unbounded outer bins add modes");
    chapter.write_figure(
        "two_peaks", make_class_chart("Proportional odds, with the score f = 0",
                                      {{"a narrow middle bin", narrow}, {"evenly spaced", even}}));
    return chapter.get_exit_status();
}
