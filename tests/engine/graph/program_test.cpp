#include "engine/graph/program.h"

#include <doctest/doctest.h>

#include "engine/backends/reference/reference_backend.h"
#include "engine/core/error.h"
#include "engine/graph/buffer_assignment.h"
#include "engine/nn/optimizer.h"
#include "engine/ops/ops.h"

using namespace rung;

namespace {

// The reference backend, with a run count per op name.
struct CountingBackend : Backend {
    std::string get_description() const override { return "counting"; }
    Kernel create_kernel(const Node& node) override {
        Kernel kernel = registry.create_kernel(node);
        kernel.run = [this, name = node.op->get_name(),
                      run = kernel.run](const KernelArguments& args) {
            ++run_counts[name];
            run(args);
        };
        return kernel;
    }

    KernelRegistry registry = make_reference_registry();
    std::map<std::string, int> run_counts;
};

double get_first_element(const Tensor& tensor) { return tensor.elements()[0]; }

}  // namespace

TEST_CASE("plan_memory reuses memory, and never overlaps live blocks") {
    Random random(5);
    std::vector<ArenaBlock> blocks;
    Index total_bytes = 0;
    for (int step = 0; step < 300; ++step) {
        blocks.push_back(
            {1 + random.next_index(9999), step, step + static_cast<int>(random.next_index(20))});
        total_bytes += blocks.back().bytes;
    }
    const Index arena_bytes = plan_memory(blocks);
    CHECK(arena_bytes < total_bytes / 5);
    int overlap_count = 0;
    for (const ArenaBlock& a : blocks) {
        CHECK(a.offset + a.bytes <= arena_bytes);
        for (const ArenaBlock& b : blocks) {
            const bool both_live = a.first_step < b.first_step && b.first_step <= a.last_step;
            overlap_count +=
                both_live && a.offset < b.offset + b.bytes && b.offset < a.offset + a.bytes;
        }
    }
    CHECK(overlap_count == 0);
}

TEST_CASE("elementwise ops run in place, and a program relinks after the arena grows") {
    CountingBackend backend;
    Graph graph;
    const Value x = graph.input("x", {DType::f64, {1000}});
    Program chain(backend, graph, {sum(exp(tanh(abs(x + 1))) * 2)}, {.reuse_memory = true});
    CHECK(chain.get_arena_bytes() < 2 * x.get_type().get_byte_count());
    chain.run();
    Program larger(backend, graph, {sum_all(x * reshape(x, {1000, 1}))}, {.reuse_memory = true});
    larger.run();
    chain.run();
    CHECK(get_first_element(chain.output()) == doctest::Approx(2000 * std::exp(std::tanh(1))));
    CHECK_THROWS_WITH(chain.input("y"),
                      "the program has no input named y; expected one of [\"x\"]");
}

TEST_CASE("invariant values are recomputed only after their variables change") {
    CountingBackend backend;
    const Variable weight = backend.create_variable(Tensor::of<double>({1}, {4}));
    Graph graph;
    Program program(backend, graph,
                    {sqrt(graph.add_variable(weight)) + graph.input("x", {DType::f64, {1}})});
    program.run();
    program.run();
    CHECK(backend.run_counts["sqrt"] == 1);
    CHECK(backend.run_counts["add"] == 2);
    weight.write_tensor(Tensor::of<double>({1}, {9}));
    program.run();
    CHECK(get_first_element(program.output()) == 3);
}

TEST_CASE("a prediction program reads the weights that training updates") {
    CountingBackend backend;
    Parameters parameters(backend, 0, DType::f64);
    Graph training, prediction;
    const Layers layers(training, parameters, Mode::training);
    Optimizer optimizer(backend, {{.method = OptimizerMethod::sgd}});
    optimizer.minimize(layers.get_parameter("w", {1}, Initializer::make_constant(1)), layers);
    Program train(backend, training, {});
    Program predict(backend, prediction,
                    {-prediction.add_variable(parameters.get_variables().at("w"))});
    predict.run();
    optimizer.step(train, 0.25);
    predict.run();
    CHECK(get_first_element(predict.output()) == -0.75);
}

TEST_CASE("frozen layers have no backward pass, and do not update their statistics") {
    CountingBackend backend;
    Parameters parameters(backend, 0);
    Graph graph;
    const Layers layers(graph, parameters, Mode::training);
    Value x = graph.input("x", {DType::f32, {2, 4, 4, 3}}) + 1;
    const Layers frozen = layers.with_frozen_parameters();
    x = frozen.batch_norm("n", frozen.convolution("frozen", x, {4}));
    Optimizer optimizer(backend, {});
    optimizer.minimize(layers.convolution("trainable", x, {4, 1}), layers);
    Program program(backend, graph, {});
    const StateDict before = parameters.get_state_dict();
    optimizer.step(program, 0.1);
    CHECK(backend.run_counts["convolution_weight_gradient"] == 1);
    CHECK(backend.run_counts["convolution_input_gradient"] == 0);
    for (const auto& [name, tensor] : parameters.get_state_dict()) {
        CHECK((get_first_element(tensor) != get_first_element(before.at(name))) ==
              (name == "trainable.weight"));
    }
}

TEST_CASE("an empty batch has zero gradients") {
    CountingBackend backend;
    Parameters parameters(backend, 0);
    Graph graph;
    const Layers layers(graph, parameters, Mode::training);
    Value x = layers.convolution("c", graph.input("x", {DType::f32, {0, 4, 4, 3}}), {4});
    x = layers.linear("l", global_average_pool(layers.batch_norm("n", x, {.relu = true})), 2);
    const std::vector<Value> gradients = build_parameter_gradients(sum_all(x), layers);
    Program program(backend, graph, gradients);
    program.output().elements().set(0, 7);
    program.run();
    for (int i = 0; i < std::ssize(gradients); ++i)
        CHECK(get_first_element(program.output(i)) == 0);
    CHECK(backend.run_counts["convolution"] == 0);
}

TEST_CASE("a registry has only the kernels that it imports, by op, dtype and predicate") {
    CountingBackend backend;
    const KernelRegistry reference = std::exchange(backend.registry, KernelRegistry("test", "isa"));
    backend.registry.import_kernels<Copy>(reference, all_dtypes);
    backend.registry.import_kernels<Unary>(reference, {DType::f64}, [](const Node& node) {
        return node.get_op_if<Unary>()->function == UnaryFunction::exp;
    });
    Graph graph;
    graph.set_label("head");
    const Value x = graph.input("x", {DType::f64, {1}});
    const Value y = graph.input("y", {DType::f32, {1}});
    const KernelInfo info = Program(backend, graph, {exp(x)}).describe_kernels().at(0).kernel;
    CHECK((info.name == "reference" && info.is_reference));
    CHECK_THROWS_AS(Program(backend, graph, {log(x)}), Error);
    CHECK_THROWS_WITH(Program(backend, graph, {exp(y)}),
                      "no test kernel for exp with dtype f32 and ISA isa (layer head)");

    // A later entry takes precedence.
    backend.registry.register_kernel<Unary>({DType::f64}, {"tuned"}, [](auto&, auto&) {
        return Kernel{[](const KernelArguments&) {}};
    });
    const KernelInfo tuned = Program(backend, graph, {exp(x)}).profile_kernels().at(0).kernel;
    CHECK((tuned.name == "tuned" && !tuned.is_reference));
}
