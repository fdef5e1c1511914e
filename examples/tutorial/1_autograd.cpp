// Chapter 1: reverse-mode automatic differentiation and gradient descent, for the model tanh(w x).
//
// A Value is a symbolic tensor: each op infers its shape and appends a node to the graph, and a
// Program compiles and runs the nodes. `gradients` appends the chain rule in reverse order:
//
//     a = w x          dL/dw = sum x dL/da     (a sum, since w was broadcast)
//     t = tanh(a)      dL/da = (1 - t^2) dL/dt
//     e = t - y        dL/dt = dL/de
//     L = sum e^2      dL/de = 2 e
//
// That costs about two forward passes for all weights; finite differences cost two per weight.
// Exercise: increase the learning rate until descent diverges. Why does it stall from w = 5?
#include "engine/backends/reference/reference_backend.h"
#include "engine/graph/program.h"
#include "engine/ops/autograd.h"
#include "engine/ops/ops.h"
#include "examples/tutorial/chapter.h"

int main(int argc, char** argv) {
    using namespace rung;
    Chapter chapter(argc, argv);

    Graph graph;
    const Value x = graph.constant(Tensor::of<double>({3}, {-1, 0.5, 2}));
    const Value y = graph.constant(Tensor::of<double>({3}, {-0.6, 0.4, 0.9}));
    const Value w = graph.input("w", {DType::f64, {1}});
    const Value loss = sum(square(tanh(w * x) - y));
    const Value gradient = gradients(loss, {w})[0];
    print_text("{}\n", dump(graph.nodes()));

    const auto backend = make_reference_backend();
    Program program(*backend, graph, {loss, gradient});
    const auto compute_loss = [&](double weight) {
        program.input("w").values<double>()[0] = weight;
        program.run();
        return program.output(0).values<double>()[0];
    };
    const auto compute_gradient = [&](double weight) {
        compute_loss(weight);
        return program.output(1).values<double>()[0];
    };

    const double exact = compute_gradient(0.1);
    const double estimate = (compute_loss(0.1 + 1e-6) - compute_loss(0.1 - 1e-6)) / 2e-6;
    print_text("dL/dw at 0.1: {:.6f} by autograd, {:.6f} by finite differences\n", exact, estimate);
    chapter.check_claim(std::abs(exact - estimate) < 1e-6, "the gradients agree");

    std::vector<Point> steps, curve;
    double weight = 0.1;
    for (int step = 0; step < 100; ++step) {
        if (step < 8) steps.push_back({weight, compute_loss(weight)});
        weight -= 0.05 * compute_gradient(weight);
    }
    print_text("after 100 steps: w = {:.3f}, loss = {:.4f}\n", weight, compute_loss(weight));
    chapter.check_claim(compute_loss(weight) < 0.01, "gradient descent converges");

    for (int i = 0; i <= 100; ++i) curve.push_back({i * 0.02, compute_loss(i * 0.02)});
    const Series line{"loss", Mark::line, curve}, dots{"the first steps", Mark::dots, steps, 1};
    chapter.write_figure("descent", {"Gradient descent", {"w"}, {"loss"}, {line, dots}});
    return chapter.get_exit_status();
}
