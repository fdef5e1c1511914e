#include "tests/engine/op_table/op_cases.h"

#include "engine/core/format.h"
#include "engine/ops/ops.h"
#include "engine/ops/sample_images.h"

namespace rung::testing {
namespace {

using Cases = std::vector<OpCase>;

OpCase& add_case(Cases& cases, std::string name, std::vector<CaseInput> inputs,
                 decltype(OpCase::build_graph) build_graph, bool supports_bf16 = false) {
    return cases.emplace_back(name, inputs, build_graph, supports_bf16);
}

// For a case whose graph is function(x), without layers.
OpCase& add_unary_case(Cases& cases, std::string name, CaseInput x,
                       std::function<Value(Value)> function, bool supports_bf16 = false) {
    return add_case(
        cases, name, {x}, [=](auto&, auto& in) { return function(in[0]); }, supports_bf16);
}

void add_elementwise_cases(Cases& cases) {
    const std::tuple<const char*, Value (*)(Value), double, double> unary_ops[] = {
        {"negate", operator-, -3, 3},
        {"abs", abs, -3, 3},
        {"sqrt", sqrt, 0.1, 3},
        {"exp", exp, -3, 3},
        {"log", log, 0.1, 3},
        {"tanh", tanh, -3, 3},
        {"sigmoid", sigmoid, -8, 8},
        {"softplus", softplus, -8, 8},
        {"log_softplus", log_softplus, -60, 8},
        {"log_one_minus_exp", log_one_minus_exp, -3, -0.05}};
    for (const auto& [name, function, low, high] : unary_ops)
        add_unary_case(cases, name, {{5, 7}, low, high}, function);
    for (const Shape& shape : {Shape{1}, Shape{3, 5, 7, 9}, Shape{64, 64}})
        add_unary_case(cases, "relu " + shape.to_string(), {shape}, relu, true);

    const std::pair<const char*, Value (*)(Operand, Operand)> binary_ops[] = {
        {"add", (operator+)},    {"subtract", (operator-)}, {"multiply", (operator*)},
        {"divide", (operator/)}, {"minimum", minimum},      {"maximum", maximum},
        {"greater", greater},    {"atan2", atan2}};
    const std::pair<Shape, Shape> shapes[] = {
        {{4, 5}, {4, 5}}, {{4, 5}, {4, 1}},          {{5}, {4, 1}},
        {{}, {3}},        {{2, 1, 4, 1}, {3, 1, 5}}, {{2, 1, 4, 1, 2}, {3, 1, 5, 1}}};
    for (const auto& [a, b] : shapes) {
        for (const auto& [name, function] : binary_ops) {
            add_case(cases, format_text("{} {} {}", name, a.to_string(), b.to_string()),
                     {{a, -2, 2}, {b, 0.5, 1.5}},
                     [=](auto&, auto& in) { return function(in[0], in[1]); });
        }
    }
    const auto build_sum = [](auto&, auto& in) { return in[0] + in[1]; };
    add_case(cases, "add images", {{{2, 5, 3, 16}}, {{2, 5, 3, 16}}}, build_sum, true);
    const auto build_log_mass = [](auto&, auto& in) {
        const Value low = cast(in[0], DType::f64);
        return log_normal_mass(low, low + cast(in[1], DType::f64));
    };
    for (const double bound : {3.0, 60.0}) {
        add_case(cases, format_text("log_normal_mass within {}", bound),
                 {{{9, 8}, -bound, bound}, {{9, 1}, 0.05, 2}}, build_log_mass);
    }
    const auto build_dropout = [](auto& layers, auto& in) {
        return layers.dropout("d", in[0], 0.3);
    };
    add_case(cases, "dropout", {{{9, 33}}}, build_dropout, true);
}

void add_axis_cases(Cases& cases) {
    for (const int axis : {0, 1, 2}) {
        const auto add_op = [&](const char* name, std::function<Value(Value)> function) {
            add_unary_case(cases, format_text("{} along {}", name, axis), {{3, 4, 5}, -4, 4},
                           function);
        };
        add_op("sum", [=](Value x) { return sum(x, axis); });
        add_op("log_sum_exp", [=](Value x) { return log_sum_exp(x, axis); });
        add_op("softmax", [=](Value x) { return softmax(x, axis); });
        add_op("cumsum", [=](Value x) { return cumsum(x, axis); });
        add_op("reverse cumsum", [=](Value x) { return cumsum(x, axis, true); });
        add_op("slice", [=](Value x) { return slice(x, 1, 2, axis); });
        add_op("pad", [=](Value x) { return pad(x, 2, 1, axis); });
        add_op("concatenate",
               [=](Value x) { return concatenate({x, slice(exp(x), 0, 1, axis), -x}, axis); });
    }
    add_unary_case(cases, "mean_all", {{700, 3}, 0, 1}, mean_all);
    add_unary_case(cases, "reshape and broadcast", {{6}},
                   [](Value x) { return broadcast_to(reshape(x, {2, 1, 3}), {4, 2, 5, 3}); });
    add_case(cases, "index_select", {{{4, 3}, -1, 1, DType::f64}, {{9}, 0, 4, DType::i32}},
             [](auto&, auto& in) { return index_select(in[0], in[1]); });
}

void add_matmul_cases(Cases& cases) {
    const Index sizes[][3] = {{1, 1, 1}, {7, 5, 3}, {64, 10, 64}, {33, 130, 67}, {16, 512, 1}};
    for (const auto& [rows, depth, columns] : sizes) {
        const std::string size = format_text("{}x{}x{}", rows, depth, columns);
        add_case(cases, "linear " + size, {{{rows, depth}}},
                 [=](auto& layers, auto& in) { return layers.linear("l", in[0], columns); });
        for (const int flags : {0, 1, 2, 3}) {
            const bool transpose_a = flags % 2 == 1;
            const bool transpose_b = flags / 2 == 1;
            add_case(
                cases, format_text("matmul {} {} {}", size, transpose_a, transpose_b),
                {{transpose_a ? Shape{depth, rows} : Shape{rows, depth}},
                 {transpose_b ? Shape{columns, depth} : Shape{depth, columns}}},
                [=](auto&, auto& in) { return matmul(in[0], in[1], transpose_a, transpose_b); });
        }
    }
}

void add_convolution_cases(Cases& cases) {
    // The input shape, and {channels, kernel, stride, padding, bias}. The last ten are large enough
    // for the CPU backend's wider Winograd tiles, and for several tile batches, slices and blocks.
    const std::pair<Shape, ConvolutionOptions> configurations[] = {
        {{1, 1, 1, 1}, {1, 1, 1, 0}},       {{2, 8, 8, 16}, {16, 3, 1, 1}},
        {{3, 7, 9, 5}, {7, 3, 1, 1}},       {{1, 13, 11, 35}, {19, 3, 1, 1}},
        {{2, 14, 14, 64}, {64, 3, 1, 1}},   {{9, 12, 12, 24}, {40, 3, 1, 1}},
        {{1, 7, 7, 136}, {144, 3, 1, 1}},   {{2, 9, 10, 16}, {32, 3, 1, 0}},
        {{5, 2, 2, 72}, {80, 3, 1, 1}},     {{16, 1, 1, 96}, {64, 3, 1, 1}},
        {{1, 1, 1, 33}, {17, 3, 1, 1}},     {{2, 14, 14, 32}, {64, 3, 2, 1}},
        {{3, 7, 5, 17}, {9, 3, 2, 1}},      {{4, 2, 2, 64}, {128, 3, 2, 1}},
        {{2, 28, 28, 3}, {64, 7, 2, 3}},    {{1, 17, 23, 3}, {10, 7, 2, 3}},
        {{2, 9, 9, 1}, {8, 5, 1, 2}},       {{2, 12, 11, 3}, {32, 3, 1, 1, true}},
        {{3, 7, 7, 64}, {136, 1, 1, 0}},    {{2, 7, 8, 24}, {48, 1, 2, 0}},
        {{1, 5, 5, 7}, {3, 1, 2, 1}},       {{2, 11, 10, 6}, {5, 4, 3, 2}},
        {{2, 9, 9, 8}, {8, 2, 3, 0, true}}, {{2, 18, 17, 16}, {32, 3, 1, 1}},
        {{4, 40, 40, 16}, {16, 3, 1, 1}},   {{1, 6, 190, 16}, {16, 3, 1, 1}},
        {{130, 2, 2, 80}, {16, 3, 1, 1}},   {{2, 4, 4, 48}, {144, 3, 1, 1}},
        {{6, 15, 16, 48}, {48, 3, 2, 1}},   {{5, 16, 16, 16}, {24, 1, 1, 0}},
        {{1, 15, 15, 520}, {8, 1, 1, 0}},   {{1, 6, 7, 20}, {530, 1, 1, 0}},
        {{1, 3, 2, 3}, {16, 7, 2, 3}}};
    for (const auto& [shape, options] : configurations) {
        const std::string name =
            format_text("convolution {} to {}, kernel {}, stride {}, padding {}", shape.to_string(),
                        options.channels, options.kernel, options.stride, options.padding);
        const auto build_graph = [=](auto& layers, auto& in) {
            return layers.convolution("c", in[0], options);
        };
        add_case(cases, name, {{shape}}, build_graph, true);
    }
}

void add_pooling_cases(Cases& cases) {
    const Shape shapes[] = {{2, 8, 8, 16}, {1, 7, 5, 3}, {3, 1, 1, 40}, {2, 9, 12, 72}};
    const auto build_stem_pool = [](Value x) { return max_pool(x, 3, 2, 1); };
    for (const Shape& shape : shapes) {
        const auto add_op = [&](const char* name, Value (*function)(Value)) {
            add_unary_case(cases, name + shape.to_string(), {shape}, function, true);
        };
        add_op("max_pool 3, 2, 1 ", build_stem_pool);
        add_op("max_pool 2, 1, 1 ", [](Value x) { return max_pool(x, 2, 1, 1); });
        add_op("average_pool 3, 2, 1 ", [](Value x) { return average_pool(x, 3, 2, 1); });
        add_op("global_average_pool ", global_average_pool);
        const std::string name = "max_pool of ties " + shape.to_string();
        add_unary_case(cases, name, {shape, 1, 1}, build_stem_pool, true).is_well_conditioned =
            false;
    }
}

void add_batch_norm_cases(Cases& cases) {
    const Shape shapes[] = {{4, 6, 6, 16}, {3, 5, 7, 19}, {1, 3, 3, 72},  {16, 1, 1, 520},
                            {1, 1, 1, 8},  {33, 10},      {5, 23, 29, 64}};
    for (const Shape& shape : shapes) {
        for (const int flags : {0, 1, 2, 3}) {
            const bool has_residual = flags % 2 == 1;
            const bool has_relu = flags / 2 == 1;
            const auto build_graph = [=](auto& layers, auto& in) {
                return layers.batch_norm("n", in[0], {has_residual ? in[1] : Value(), has_relu});
            };
            const std::string name = format_text("batch_norm {}, add {}, relu {}",
                                                 shape.to_string(), has_residual, has_relu);
            add_case(cases, name, {{shape, -1, 3}, {shape}}, build_graph, true);
        }
    }
    add_case(cases, "batch_norm far from zero", {{{8, 20, 20, 8}, 49, 51}},
             [](auto& layers, auto& in) { return layers.batch_norm("n", in[0]); })
        .is_well_conditioned = false;
}

Value build_conv_norm(const Layers& layers, Value x, ConvolutionOptions options, PostOps post_ops) {
    return layers.batch_norm("n", layers.convolution("c", x, options), post_ops);
}

Value build_residual_block(const Layers& layers, Value x, Index stride) {
    const Index channels = x.get_shape()[3] * stride;
    const Value y =
        build_conv_norm(layers.with_scope("1"), x, {channels, 3, stride, 1}, {{}, true});
    if (stride > 1) x = build_conv_norm(layers.with_scope("s"), x, {channels, 1, 2}, {});
    return build_conv_norm(layers.with_scope("2"), y, {channels, 3, 1, 1}, {x, true});
}

// The op sequences that backends fuse.
void add_fusion_cases(Cases& cases) {
    const auto build_stem = [](auto& layers, auto& in) {
        const Value images = cast(in[0], in[1].get_dtype());
        return max_pool(build_conv_norm(layers, images, {64, 7, 2, 3}, {.relu = true}), 3, 2, 1);
    };
    for (const Shape& shape : {Shape{2, 28, 28, 3}, Shape{1, 19, 25, 3}})
        add_case(cases, "stem " + shape.to_string(), {{shape, -1, 1, DType::f32}, {{1}}},
                 build_stem, true);
    for (const Shape& shape : {Shape{3, 9, 9, 32}, Shape{2, 7, 6, 13}, Shape{12, 2, 2, 64}}) {
        for (const Index stride : {1, 2}) {
            add_case(
                cases, format_text("residual block {}, stride {}", shape.to_string(), stride),
                {{shape}},
                [=](auto& layers, auto& in) { return build_residual_block(layers, in[0], stride); },
                true);
        }
    }
    const auto build_bottleneck_end = [](auto& layers, auto& in) {
        return layers.convolution("c", layers.batch_norm("n", in[0], {.relu = true}),
                                  {64, 1, 1, 0});
    };
    add_case(cases, "end of a bottleneck", {{{2, 14, 15, 16}}}, build_bottleneck_end, true);
}

// The input gradient of the later convolution is the residual operand of the earlier one's.
void add_fan_out_cases(Cases& cases) {
    for (const Index stride : {1, 2}) {
        const auto build_graph = [=](const Layers& layers, auto& in) {
            const Value first = layers.convolution("1", in[0], {8, 1, stride, 0});
            return layers.batch_norm("n", first) +
                   layers.convolution("2", in[0], {8, 3, stride, 1});
        };
        for (const Index channels : {5, 16}) {
            add_case(cases, format_text("fork of {} channels, stride {}", channels, stride),
                     {{{2, 7, 6, channels}}}, build_graph, true);
        }
    }
}

void add_sampling_cases(Cases& cases) {
    for (const DType dtype : {DType::u8, DType::u16}) {
        const double white_level = dtype == DType::u8 ? 255 : 4095;
        const ImageSampling sampling{10, 13, white_level, {0.5, 0.4, 0.3}, {0.2, 0.3, 0.4}};
        const auto build_graph = [=](auto&, auto& in) {
            return sample_images(in[0], in[1], in[2], sampling, in[3].get_dtype());
        };
        for (const Index channels : {1, 3}) {
            const CaseInput images{{4, 9, 11, channels}, 0, white_level, dtype};
            const CaseInput transforms{{6, transform_size}, -0.3, 0.9, DType::f32};
            add_case(cases, format_text("sample_images {} x {}", to_string(dtype), channels),
                     {images, {{6}, 0, 4, DType::i32}, transforms, {{1}}}, build_graph, true);
        }
    }
}

}  // namespace

std::vector<OpCase> make_op_cases() {
    Cases cases;
    for (const auto add_cases : {add_elementwise_cases, add_axis_cases, add_matmul_cases,
                                 add_convolution_cases, add_pooling_cases, add_batch_norm_cases,
                                 add_fusion_cases, add_fan_out_cases, add_sampling_cases})
        add_cases(cases);
    return cases;
}

}  // namespace rung::testing
