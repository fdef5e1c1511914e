#include "engine/ops/ops.h"

#include <doctest/doctest.h>

#include "engine/backends/reference/reference_backend.h"
#include "engine/graph/program.h"
#include "engine/ops/autograd.h"
#include "engine/ops/dropout.h"
#include "engine/ops/sample_images.h"
#include "tests/engine/op_table/op_checks.h"

using namespace rung;
using Vector = std::vector<double>;

namespace {

struct OpFixture {
    Value add_constant(const Shape& shape, const Vector& elements) {
        return graph.constant(Tensor::of(shape, elements));
    }

    Vector evaluate_value(Value value) {
        Program program(*backend, graph, {cast(value, DType::f64)});
        program.run();
        return {std::from_range, program.output().values<double>()};
    }

    std::unique_ptr<Backend> backend = make_reference_backend();
    Graph graph;
};

}  // namespace

TEST_CASE("every gradient matches finite differences") {
    for (const testing::OpCase& op_case : testing::make_op_cases()) {
        if (op_case.is_well_conditioned) testing::check_against_finite_differences(op_case);
    }
}

TEST_CASE_FIXTURE(OpFixture, "reduction, layout and matmul ops return known values") {
    const Value x = add_constant({2, 3}, {1, 2, 3, 4, 5, 6});
    CHECK(evaluate_value(sum(x)) == Vector{6, 15});
    CHECK(evaluate_value(sum(x, 0)) == Vector{5, 7, 9});
    CHECK(evaluate_value(cumsum(x)) == Vector{1, 3, 6, 4, 9, 15});
    CHECK(evaluate_value(cumsum(x, -1, true)) == Vector{6, 5, 3, 15, 11, 6});
    CHECK(evaluate_value(concatenate({drop_first(x), column(x, 0)})) == Vector{2, 3, 1, 5, 6, 4});
    CHECK(evaluate_value(x - add_constant({2, 1}, {1, 4})) == Vector{0, 1, 2, 0, 1, 2});
    CHECK(evaluate_value(x * add_constant({3}, {1, 0, -1})) == Vector{1, 0, -3, 4, 0, -6});
    CHECK(evaluate_value(matmul(x, x, false, true)) == Vector{14, 32, 32, 77});
    CHECK(evaluate_value(index_select(x, cast(add_constant({2}, {1, 0}), DType::i32))) ==
          Vector{4, 5, 6, 1, 2, 3});
    CHECK(evaluate_value(log_softmax(add_constant({2}, {-1e4, 1e4}))) == Vector{-2e4, 0});
    CHECK(evaluate_value(linspace(graph, -1, 1, 5)) == Vector{-1, -0.5, 0, 0.5, 1});
    CHECK(evaluate_value(gradients(x * stop_gradient(x), {x})[0]) == Vector{1, 2, 3, 4, 5, 6});
}

TEST_CASE_FIXTURE(OpFixture, "convolution and pooling return known values") {
    const Value x = add_constant({1, 3, 3, 1}, {1, 2, 3, 4, 5, 6, 7, 8, 9});
    const Value weights = add_constant({1, 2, 2, 1}, {1, 10, 100, 1000});
    CHECK(evaluate_value(convolution(x, weights, 1, 0)) == Vector{5421, 6532, 8754, 9865});
    CHECK(evaluate_value(convolution(x, weights, 2, 1)) == Vector{1000, 3200, 7040, 9865});
    CHECK(evaluate_value(max_pool(-x, 3, 2, 1)) == Vector{-1, -2, -4, -5});
    CHECK(evaluate_value(average_pool(x, 2, 2, 1)) == Vector{0.25, 1.25, 2.75, 7});
    const Value ties = add_constant({1, 2, 2, 1}, {0, 3, 3, 3});
    CHECK(evaluate_value(gradients(max_pool(ties, 2, 2, 0), {ties})[0]) == Vector{0, 1, 0, 0});
}

TEST_CASE("log_normal_mass is symmetric, and continuous at asymptotic_tail_threshold") {
    const double threshold = scalar::asymptotic_tail_threshold;
    CHECK(scalar::log_normal_mass(std::nextafter(threshold, 0), 30.5) ==
          doctest::Approx(scalar::log_normal_mass(threshold, 30.5)).epsilon(1e-14));
    CHECK(scalar::log_normal_mass(-41, -40) == scalar::log_normal_mass(40, 41));
    CHECK(std::exp(scalar::log_normal_mass(-1, 1)) ==
          doctest::Approx(0.682689492137).epsilon(1e-11));
}

TEST_CASE_FIXTURE(OpFixture,
                  "dropout preserves the mean, and its mask depends on step and first_row") {
    const auto apply_dropout = [&](Index rows, double step, Index first_row) {
        return dropout(graph.add_filled_constant(DType::f64, {rows, 100}, 1), 0.25,
                       graph.add_filled_constant(DType::i32, {1}, step), Random(3), first_row);
    };
    CHECK(evaluate_value(mean_all(apply_dropout(400, 1, 0)))[0] ==
          doctest::Approx(1).epsilon(0.005));
    CHECK(evaluate_value(apply_dropout(4, 1, 0)) != evaluate_value(apply_dropout(4, 2, 0)));
    CHECK(evaluate_value(slice(apply_dropout(4, 1, 0), 3, 1, 0)) ==
          evaluate_value(apply_dropout(1, 1, 3)));
}

TEST_CASE_FIXTURE(OpFixture, "sample_images warps, transforms color, clamps and normalizes") {
    const Value pixels = cast(add_constant({2, 1, 2, 1}, {9, 9, 64, 128}), DType::u8);
    const Vector transform = {-1, 0, 0.5, 0, 1, 0, 1, 0, 0, 0, 0, 4, 0, 0, 0, 0, 0, 0.5};
    const Value images = sample_images(pixels, graph.add_filled_constant(DType::i32, {1}, 1),
                                       cast(add_constant({1, 18}, transform), DType::f32),
                                       {1, 2, 256, {0, 0, 1}, {1, 1, 0.5}}, DType::f32);
    CHECK(evaluate_value(images) == Vector{0.375, 1, -1, 0.125, 0.5, -1});
}

TEST_CASE_FIXTURE(OpFixture,
                  "a shape error names the op, the layer, and the expected and actual types") {
    graph.set_label("head");
    CHECK_THROWS_WITH(matmul(add_constant({1, 2}, {1, 2}), add_constant({3, 1}, {1, 2, 3})),
                      "matmul at head: expected equal inner dimensions, got f64[1, 2], f64[3, 1]");
}

TEST_CASE_FIXTURE(OpFixture, "layout follows from window ops, and not from the rank") {
    const Value x = graph.add_filled_constant(DType::f64, {1, 2, 2, 1}, 1);
    const Value weight = graph.add_filled_constant(DType::f64, {1, 1, 1, 1}, 1);
    CHECK(exp(x).get_layout() == TensorLayout::plain);
    const Value y = relu(convolution(x + 1, weight, 1, 0));
    CHECK(x.get_layout() == TensorLayout::nhwc);
    CHECK(y.get_layout() == TensorLayout::nhwc);
    CHECK(weight.get_layout() == TensorLayout::ohwi);
    CHECK(reshape(y, {1, 1, 4, 1}).get_layout() == TensorLayout::plain);
}

TEST_CASE_FIXTURE(OpFixture, "batch_norm_inference adds epsilon to the variance") {
    const Value one = add_constant({1}, {1});
    const Value y = batch_norm_inference(add_constant({1, 1}, {5}), {one, one, one, one, 3});
    CHECK(evaluate_value(y) == Vector{3});
}
