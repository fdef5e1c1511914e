// Chapter 7: tests the head in laplace.cpp. To register it, copy that file to models/heads/ and add
// RUNG_ADD_HEAD(laplace_head) to head.cpp. A head must meet three conditions:
// - The mean of valid parameters is valid, since ensembles and TTA average them.
// - The parameters are (location, scale), or `calibrated` is set, for logits to adjust_logits.
// - `always_unimodal` is set only if it is provable, since rounding errors are then corrected.
// Exercise: give each side its own scale, and a `calibrated` that multiplies both by `spread`.
#include "engine/ops/autograd.h"
#include "examples/tutorial/chapter.h"

namespace rung {
Head laplace_head();
}

int main(int argc, char** argv) {
    using namespace rung;
    Chapter chapter(argc, argv);
    const Head head = laplace_head();
    chapter.check_claim(is_unimodal_head(head), "200 random (mu, scale) are all unimodal");

    Graph graph;
    const Value parameters = graph.constant(Tensor::of<double>({1, 2}, {0.2, 0.2}));
    const Value log_p = head.log_probabilities(parameters, {{"laplace"}, /*classes=*/8});
    const Value loss = -column(log_p, /*the true class*/ 7);
    const Vector gradient = evaluate_value(gradients(loss, {parameters})[0]);
    print_row("d/dmu, d/dscale", gradient);
    chapter.check_claim(gradient[0] < 0 && gradient[1] < 0,
                        "a high label increases mu and the scale");

    const Vector laplace = compute_probabilities(head, 0, 0.2, 11);
    const Vector normal = compute_probabilities(ConfiguredHead({"normal"}, 11).head, 0, 0.25, 11);
    chapter.write_figure("laplace", make_class_chart("Two heads at mu = 0, with similar variances",
                                                     {{"laplace", laplace}, {"normal", normal}}));
    return chapter.get_exit_status();
}
