#include <doctest/doctest.h>

#include <cfloat>
#include <cmath>
#include <cstdlib>
#include <numeric>

#include "engine/backends/cpu/cpu_backend.h"
#include "engine/backends/reference/reference_backend.h"
#include "engine/core/error.h"
#include "engine/ops/autograd.h"
#include "engine/ops/dropout.h"
#include "engine/ops/ops.h"
#include "engine/ops/sample_images.h"
#include "tests/engine/op_table/op_checks.h"

namespace rung::testing {
namespace {

std::vector<GemmProvider> get_gemm_providers() {
    if (has_openblas()) return {GemmProvider::builtin, GemmProvider::openblas};
    return {GemmProvider::builtin};
}

bool is_bit_identical(const Tensor& a, const Tensor& b) {
    return a.get_type() == b.get_type() && std::memcmp(a.data(), b.data(), a.get_byte_count()) == 0;
}

TEST_CASE("the op table matches the reference on every instruction set, with both GEMM providers") {
    std::vector<std::unique_ptr<Backend>> owned;
    std::vector<Backend*> backends;
    for (const InstructionSet set : get_supported_instruction_sets()) {
        for (const GemmProvider provider : get_gemm_providers()) {
            backends.push_back(owned.emplace_back(make_cpu_backend({2, provider, set})).get());
            MESSAGE(backends.back()->get_description());
        }
    }
    check_against_reference(backends, {});
}

TEST_CASE("the op table is bit-identical at 1, 2 and 5 threads") {
    for (const GemmProvider provider : get_gemm_providers()) {
        const auto serial = make_cpu_backend({1, provider});
        const std::unique_ptr<Backend> threaded_backends[] = {make_cpu_backend({2, provider}),
                                                              make_cpu_backend({5, provider})};
        for (const OpCase& op_case : make_op_cases()) {
            const StateDict expected = run_case(op_case, *serial, {});
            for (const auto& threaded : threaded_backends) {
                for (const auto& result : run_case(op_case, *threaded, {})) {
                    INFO(op_case.name, ", ", result.first, " on ", threaded->get_description());
                    CHECK(is_bit_identical(result.second, expected.at(result.first)));
                }
            }
        }
    }
}

TEST_CASE("the op table covers every convolution algorithm and every fusion") {
    const auto backend = make_cpu_backend();
    std::string listings;
    for (const OpCase& op_case : make_op_cases()) {
        Graph graph;
        Parameters parameters(*backend, 0);
        std::vector<Value> inputs, differentiable;
        for (const CaseInput& input : op_case.inputs) {
            inputs.push_back(graph.input(std::to_string(inputs.size()),
                                         {input.dtype.value_or(DType::f32), input.shape}));
            if (!input.dtype) differentiable.push_back(inputs.back());
        }
        const Layers layers(graph, parameters, Mode::training);
        const Value output = op_case.build_graph(layers, inputs);
        for (const NamedParameter& parameter : layers.get_trainable_parameters())
            differentiable.push_back(parameter.value);
        std::vector<Value> results = gradients(output, differentiable);
        results.push_back(output);
        results.push_back(op_case.build_graph(layers.with_frozen_parameters(), inputs));
        listings += Program(*backend, graph, results).listing();
    }
    std::vector<std::string> expected = {"convolution (winograd stem)",
                                         "weight_gradient (winograd stem)", "batch_norm_max_pool",
                                         "batch_norm_max_pool_input_gradient", "fold_norm"};
    for (const std::string op : {"convolution", "input_gradient", "weight_gradient"}) {
        expected.push_back(op + " (im2col)");
        for (const char* scheme : {"2x2", "4x4", "5x5", "6x6", "strided"}) {
            expected.push_back(op + " (winograd " + scheme + ")");
        }
    }
    if (backend->get_description().contains("avx2")) {
        expected.insert(expected.end(), {"convolution (sparse)", "weight_gradient (sparse)"});
    }
    for (const std::string& name : expected) CHECK_MESSAGE(listings.contains(name), name);
}

TEST_CASE("threaded dropout, long sums and local average pooling match the reference bit for bit") {
    std::vector<Tensor> results;
    for (const auto& backend : {make_reference_backend(), make_cpu_backend({3})}) {
        Graph graph;
        const Value x = graph.input("x", {DType::f32, {2048, 67}});
        const Value y = dropout(x, 0.3, graph.input("step", {DType::i32, {1}}), Random(7), 5);
        const Value pooled = average_pool(reshape(y, {2, 32, 32, 67}), 2, 2, 0);
        Program program(*backend, graph, {y, sum(y, 0), pooled, gradients(square(pooled), {x})[0]});
        Random random(1);
        for (float& value : program.input("x").values<float>()) value = random.uniform(-1, 1);
        program.input("step").elements().set(0, 11);
        program.run();
        for (int i = 0; i < 4; ++i) results.push_back(program.output(i).clone());
    }
    for (int i = 0; i < 4; ++i) CHECK(is_bit_identical(results[i], results[i + 4]));
}

TEST_CASE("crops and flips copy exact pixels, including those at the image border") {
    constexpr Index size = 5;
    const auto backend = make_cpu_backend();
    Graph graph;
    const Value images = graph.input("images", {DType::u8, {1, size, size, 3}});
    const Value indices = graph.input("rows", {DType::i32, {1}});
    const Value transforms = graph.input("transforms", {DType::f32, {1, transform_size}});
    Program program(*backend, graph,
                    {sample_images(images, indices, transforms, {size, size}, DType::f32)});
    std::ranges::iota(program.input("images").values<std::uint8_t>(), 1);

    for (const auto& [step, left] : {std::pair(1, 0), {-1, 4}, {1, 1}, {-1, 3}}) {
        const int transform[transform_size] = {step, 0, left, 0, 1, 1, 1, 0, 0,
                                               0,    0, 1,    0, 0, 0, 0, 1, 0};
        std::ranges::copy(transform, program.input("transforms").values<float>().begin());
        program.run();
        for (Index i = 0; i < images.get_element_count(); ++i) {
            const Index x = step * (i / 3 % size) + left, y = i / 3 / size + 1;
            const Index level = x >= 0 && x < size && y < size ? 1 + (y * size + x) * 3 + i % 3 : 0;
            CHECK(program.output().elements()[i] == doctest::Approx(level / 255.0));
        }
    }
}

TEST_CASE("all threads flush denormals, and the caller's floating-point mode is restored") {
    constexpr Index count = 1 << 21;
    const auto backend = make_cpu_backend({2});
    Graph graph;
    const Value x = graph.input("x", {DType::f32, {count}});
    Program program(*backend, graph, {x * x});
    const float root_of_denormal = std::sqrt(FLT_MIN) / 4;
    std::ranges::fill(program.input("x").values<float>(), root_of_denormal);
    program.run();
    CHECK(std::ranges::count(program.output().values<float>(), 0.0F) == count);

    volatile float smallest = FLT_MIN;
    CHECK(smallest / 4 > 0);
}

TEST_CASE("RUNG_INSTRUCTION_SET can lower the ISA but not raise it") {
    const auto describe_backend = [](const char* setting, InstructionSet limit) {
        setenv("RUNG_INSTRUCTION_SET", setting, 1);
        const std::shared_ptr<void> guard(nullptr, [](void*) { unsetenv("RUNG_INSTRUCTION_SET"); });
        return make_cpu_backend({.instruction_set = limit})->get_description();
    };
    CHECK(describe_backend("baseline", InstructionSet::avx512).contains("baseline"));
    CHECK(describe_backend("avx512", InstructionSet::baseline).contains("baseline"));
    CHECK_THROWS_WITH_AS(describe_backend("sse", InstructionSet::avx2),
                         doctest::Contains("got \"sse\""), Error);
}

TEST_CASE("GemmProvider::openblas selects OpenBLAS, or is an error in a build without it") {
    const CpuOptions options = {.gemm_provider = GemmProvider::openblas};
    if (has_openblas()) {
        CHECK(make_cpu_backend(options)->get_description().contains("OpenBLAS"));
    } else {
        CHECK_THROWS_WITH_AS(make_cpu_backend(options), doctest::Contains("no OpenBLAS"), Error);
    }
}

}  // namespace
}  // namespace rung::testing
