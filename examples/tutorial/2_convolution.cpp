// Chapter 2: three algorithms for one 3x3 convolution. As in the engine, images are
// [row][column][channel] and weights are [output][row][column][input].
// Exercise: change a sign in transform_input, and see which check fails.
#include <ranges>

#include "engine/core/random.h"
#include "engine/ops/ops.h"
#include "examples/tutorial/chapter.h"

namespace {

using namespace rung;

constexpr Index in_size = 10, out_size = in_size - 2, inputs = 4, outputs = 5;

struct Layer {
    Vector image, weights;

    double get_pixel(Index y, Index x, Index c) const {
        return image[(y * in_size + x) * inputs + c];
    }
    double get_weight(Index o, Index y, Index x, Index c) const {
        return weights[((o * 3 + y) * 3 + x) * inputs + c];
    }
};

// The definition. It is slow: each multiply needs two loads, and each add depends on the last.
Vector run_direct_convolution(const Layer& layer) {
    Vector result;
    for (Index y = 0; y < out_size; ++y)
        for (Index x = 0; x < out_size; ++x)
            for (Index o = 0; o < outputs; ++o) {
                double total = 0;
                for (Index ky = 0; ky < 3; ++ky)
                    for (Index kx = 0; kx < 3; ++kx)
                        for (Index c = 0; c < inputs; ++c)
                            total +=
                                layer.get_pixel(y + ky, x + kx, c) * layer.get_weight(o, ky, kx, c);
                result.push_back(total);
            }
    return result;
}

// Each patch becomes a row: [pixels, 9 inputs] x [9 inputs, outputs] is one GEMM. A GEMM kernel
// keeps a 6 x 16 output block in registers, and so does 96 independent multiplies per 22 loads. The
// cost is nine copies of each pixel, so fast versions copy a cache-sized block at a time.
Vector run_im2col_convolution(const Layer& layer) {
    Vector patches;
    for (Index y = 0; y < out_size; ++y)
        for (Index x = 0; x < out_size; ++x)
            for (Index offset = 0; offset < 9; ++offset)
                for (Index c = 0; c < inputs; ++c)
                    patches.push_back(layer.get_pixel(y + offset / 3, x + offset % 3, c));
    Graph graph;
    const Value a = graph.constant(Tensor::of({out_size * out_size, 9 * inputs}, patches));
    const Value b = graph.constant(Tensor::of({outputs, 9 * inputs}, layer.weights));
    return evaluate_value(matmul(a, b, /*transpose_a=*/false, /*transpose_b=*/true));
}

// Winograd F(2, 3) computes y0 = d0 g0 + d1 g1 + d2 g2 and y1 = d1 g0 + d2 g1 + d3 g2 with 4
// multiplies instead of 6: y = transform_output(transform_input(d) * transform_filter(g)). The
// transforms are amortized over the channels; only the products are needed per channel pair.
Vector transform_input(const Vector& d) {
    return {d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]};
}
Vector transform_filter(const Vector& g) {
    return {g[0], (g[0] + g[1] + g[2]) / 2, (g[0] - g[1] + g[2]) / 2, g[2]};
}
Vector transform_output(const Vector& m) { return {m[0] + m[1] + m[2], m[1] - m[2] - m[3]}; }

using Tile = std::vector<Vector>;

// Applies `transform` along both axes: twice, it transforms the rows and transposes.
Tile transform_tile(Tile tile, Vector (*transform)(const Vector&)) {
    for (int axis = 0; axis < 2; ++axis) {
        Tile result(transform(tile[0]).size());
        for (const Vector& row : tile)
            for (const auto [i, value] : std::views::enumerate(transform(row)))
                result[i].push_back(value);
        tile = result;
    }
    return tile;
}

// The 2x2 outputs at (top, left), with 16 multiplies per channel instead of 36.
Tile compute_winograd_tile(const Layer& layer, Index top, Index left, Index o) {
    Tile products(4, Vector(4));
    for (Index c = 0; c < inputs; ++c) {
        Tile d(4, Vector(4)), g(3, Vector(3));
        for (Index i = 0; i < 16; ++i)
            d[i / 4][i % 4] = layer.get_pixel(top + i / 4, left + i % 4, c);
        for (Index i = 0; i < 9; ++i) g[i / 3][i % 3] = layer.get_weight(o, i / 3, i % 3, c);
        d = transform_tile(d, transform_input);
        g = transform_tile(g, transform_filter);
        for (Index i = 0; i < 16; ++i) products[i / 4][i % 4] += d[i / 4][i % 4] * g[i / 4][i % 4];
    }
    return transform_tile(products, transform_output);
}

Vector run_winograd_convolution(const Layer& layer) {
    Vector result(out_size * out_size * outputs);
    for (Index y = 0; y < out_size; y += 2)
        for (Index x = 0; x < out_size; x += 2)
            for (Index o = 0; o < outputs; ++o) {
                const Tile tile = compute_winograd_tile(layer, y, x, o);
                for (Index i = 0; i < 4; ++i)
                    result[((y + i / 2) * out_size + x + i % 2) * outputs + o] = tile[i / 2][i % 2];
            }
    return result;
}

}  // namespace

int main(int argc, char** argv) {
    Chapter chapter(argc, argv);
    Layer layer{Vector(in_size * in_size * inputs), Vector(outputs * 9 * inputs)};
    Random random(0);
    for (double& pixel : layer.image) pixel = random.next_normal();
    for (double& weight : layer.weights) weight = random.next_normal();

    Graph graph;
    const Vector expected = evaluate_value(
        convolution(graph.constant(Tensor::of({1, in_size, in_size, inputs}, layer.image)),
                    graph.constant(Tensor::of({outputs, 3, 3, inputs}, layer.weights)), 1, 0));
    const auto check_result = [&](const std::string& name, const Vector& y) {
        chapter.check_claim(compute_max_difference(expected, y) < 1e-12,
                            name + " matches the engine");
    };
    check_result("direct convolution", run_direct_convolution(layer));
    check_result("im2col", run_im2col_convolution(layer));
    check_result("Winograd", run_winograd_convolution(layer));

    // A tile of m x m outputs takes (m + 2)^2 multiplies. Larger tiles have larger coefficients,
    // which amplify rounding error, and waste more work at the borders of small images.
    Vector costs;
    for (const double m : {1, 2, 4, 6}) costs.push_back((m + 2) * (m + 2) / (m * m));
    print_row("products per output", costs);
    chapter.write_figure("winograd", {"Multiplications for one output of a 3x3 filter",
                                      {.names = {"direct", "F(2x2)", "F(4x4)", "F(6x6)"}},
                                      {.low = 0},
                                      {{"", Mark::bars, make_consecutive_points(costs)}}});
    return chapter.get_exit_status();
}
