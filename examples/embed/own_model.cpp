// The engine as a library: a backbone of one's own under rung's normal head and its losses.
// A point's class is the ring that it lies in.
#include <cmath>
#include <cstdio>

#include "engine/backends/cpu/cpu_backend.h"
#include "engine/nn/optimizer.h"
#include "engine/ops/ops.h"
#include "models/model.h"

int main() {
    using namespace rung;
    constexpr Index batch = 64;
    const Architecture rings{.backbone = {.name = "linear"}, .head = {"normal"}, .classes = 3};
    const auto backend = make_cpu_backend();
    Parameters parameters(*backend, /*seed=*/0);

    Graph graph;
    const Layers layers(graph, parameters, Mode::training);
    const Value points = graph.input("points", {DType::f32, {batch, 2}});
    const Value labels = graph.input("labels", {DType::i32, {batch}});
    const Value features = abs(layers.linear("directions", points, 16));
    const Value bell = head_parameters(rings, features, layers);
    const Value loss = batch_loss(rings, {}, bell, labels, layers);
    Optimizer adam(*backend, {});
    adam.minimize(loss, layers);

    Program program(*backend, graph, {loss});
    Random random(1);
    for (int step = 0; step < 500; ++step) {
        const std::span<float> xy = program.input("points").values<float>();
        for (Index row = 0; row < batch; ++row) {
            const double radius = random.uniform(0, 3);
            const double angle = random.uniform(0, 2 * M_PI);
            xy[2 * row] = static_cast<float>(radius * std::cos(angle));
            xy[2 * row + 1] = static_cast<float>(radius * std::sin(angle));
            program.input("labels").elements().set(row, std::floor(radius));
        }
        adam.step(program, /*learning_rate=*/0.01);
    }
    const double last = program.output().elements()[0];
    std::printf("loss %.3f, where a guess has about 0.8\n", last);
    return last < 0.2 ? 0 : 1;
}
