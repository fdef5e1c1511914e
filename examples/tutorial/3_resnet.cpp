// Chapter 3: two deep networks, with and without shortcuts, regress the fraction of bright pixels.
// One layer could solve the task, so the plain network's higher training loss is an optimization
// problem, not overfitting. models/backbones/resnet.cpp has the full ResNet.
// Exercise: set `blocks` to 2. Do shortcuts still matter?
#include "engine/backends/cpu/cpu_backend.h"
#include "engine/nn/optimizer.h"
#include "examples/tutorial/chapter.h"

namespace {

using namespace rung;

constexpr Index batch = 32, image_size = 6, width = 8;
constexpr int blocks = 16, steps = 100, steps_per_point = 10;

// Batch norm standardizes each channel over the batch, then applies a learned scale and shift;
// Mode::prediction uses running statistics instead. The shortcut x + y passes the gradient through
// unchanged, where otherwise it would reach the stem only through 32 random convolutions.
Value build_block(const Layers& layers, Value x, bool has_shortcut) {
    const ConvolutionOptions same{.channels = width, .padding = 1};
    Value y = layers.batch_norm("bn1", layers.convolution("conv1", x, same), {.relu = true});
    y = layers.batch_norm("bn2", layers.convolution("conv2", y, same));
    return relu(has_shortcut ? x + y : y);
}

Value build_regressor(const Layers& layers, Value images, bool has_shortcuts) {
    Value x = layers.convolution("stem", images, {.channels = width, .padding = 1});
    for (int i = 0; i < blocks; ++i)
        x = build_block(layers.with_scope(std::to_string(i)), x, has_shortcuts);
    return layers.linear("out", global_average_pool(x), 1);
}

// The target is the bright fraction, scaled so that the constant baseline has a loss of about 1.
void sample_batch(const Program& program, Random& random) {
    for (Index row = 0; row < batch; ++row) {
        const double probability = random.uniform(0, 1);
        float bright = 0;
        for (float& pixel : program.input("images").slice_rows(row, 1).values<float>()) {
            pixel = random.uniform(0, 1) < probability ? 1 : 0;
            bright += pixel;
        }
        program.input("targets").values<float>()[row] =
            (bright / (image_size * image_size) - 0.5F) / 0.3F;
    }
}

std::vector<Point> record_learning_curve(bool has_shortcuts) {
    const auto backend = make_cpu_backend({.threads = 1});
    Parameters parameters(*backend, /*seed=*/0);
    Graph graph;
    const Layers layers(graph, parameters, Mode::training);
    const Value images = graph.input("images", {DType::f32, {batch, image_size, image_size, 1}});
    const Value targets = graph.input("targets", {DType::f32, {batch, 1}});
    const Value loss = mean_all(square(build_regressor(layers, images, has_shortcuts) - targets));
    Optimizer adam(*backend, {});
    adam.minimize(loss, layers);

    Program program(*backend, graph, {loss});
    Random random(1);
    std::vector<Point> curve;
    for (int step = 0; step < steps; ++step) {
        sample_batch(program, random);
        adam.step(program, /*learning_rate=*/0.003);
        if (step % steps_per_point == 0)
            curve.push_back({static_cast<double>(step + steps_per_point), 0});
        curve.back().y += program.output().elements()[0] / steps_per_point;
    }
    return curve;
}

double compute_mean_loss(const std::vector<Point>& curve) {
    double total = 0;
    for (const Point& point : curve) total += point.y;
    return total / static_cast<double>(curve.size());
}

}  // namespace

int main(int argc, char** argv) {
    Chapter chapter(argc, argv);
    const auto plain = record_learning_curve(false), residual = record_learning_curve(true);
    const double plain_loss = compute_mean_loss(plain), residual_loss = compute_mean_loss(residual);
    print_text("mean loss over {} steps: {:.3f} plain, {:.3f} with shortcuts\n", steps, plain_loss,
               residual_loss);
    chapter.check_claim(residual_loss < plain_loss / 2, "shortcuts speed up convergence");
    chapter.write_figure("shortcuts",
                         {format_text("{} layers, with and without shortcuts", 2 * blocks + 2),
                          {"step"},
                          {.title = "training loss", .low = 0},
                          {{"residual", Mark::line, residual}, {"plain", Mark::line, plain, 1}}});
    return chapter.get_exit_status();
}
