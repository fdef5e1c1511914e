// The engine on its own: a small network learns y = sin(3x).
#include <cmath>
#include <cstdio>

#include "engine/backends/reference/reference_backend.h"
#include "engine/nn/optimizer.h"
#include "engine/ops/ops.h"

int main() {
    using namespace rung;
    constexpr Index batch = 32;
    const auto backend = make_reference_backend();
    Parameters parameters(*backend, /*seed=*/0);

    // Nothing is computed here: each call appends nodes to the graph.
    Graph graph;
    const Layers layers(graph, parameters, Mode::training);
    const Value x = graph.input("x", {DType::f32, {batch, 1}});
    const Value y = graph.input("y", {DType::f32, {batch, 1}});
    const Value guess = layers.linear("out", tanh(layers.linear("hidden", x, 16)), 1);
    const Value loss = mean_all(square(guess - y));
    Optimizer adam(*backend, {});
    adam.minimize(loss, layers);

    // Compiled once, and replayed for each batch.
    Program program(*backend, graph, {loss});
    Random random(1);
    for (int step = 1; step <= 2000; ++step) {
        for (Index row = 0; row < batch; ++row) {
            const auto point = static_cast<float>(random.uniform(-1, 1));
            program.input("x").values<float>()[row] = point;
            program.input("y").values<float>()[row] = std::sin(3 * point);
        }
        adam.step(program, /*learning_rate=*/0.01);
        if (step % 500 == 0)
            std::printf("step %d: loss %.5f\n", step, program.output().elements()[0]);
    }
    return program.output().elements()[0] < 0.01 ? 0 : 1;
}
