// Without a GPU, every test case is reported as skipped.
#include <doctest/doctest.h>

#include "engine/backends/cuda/cuda_backend.h"
#include "engine/backends/reference/reference_backend.h"
#include "engine/core/error.h"
#include "engine/ops/ops.h"
#include "models/heads/head.h"
#include "models/losses/losses.h"
#include "tests/engine/op_table/op_checks.h"
#include "tests/fixtures/resnet_steps.h"

using namespace rung;
using namespace rung::testing;

namespace {

std::unique_ptr<Backend> make_gpu_backend(const CudaOptions& options = {}) {
    try {
        return make_cuda_backend(options);
    } catch (const Error& error) {
        if (!error.is_user_error()) throw;
        skip_test_program(error.what());
    }
}

struct TrainingSetup {
    Architecture architecture;
    LossConfig loss_config;
    TensorType inputs;
    ProcessGroup* process_group = nullptr;
    bool overlapped = true;
};

StateDict train_weights(const TrainingSetup& setup, Backend& backend) {
    const Index batch = setup.inputs.shape[0];
    Parameters parameters(backend, 0);
    Graph graph;
    const Layers layers(graph, parameters, Mode::training,
                        BatchShard::make_rank_shard(setup.process_group, batch));
    const Value x = cast(graph.input("x", {DType::f32, setup.inputs.shape}), setup.inputs.dtype);
    const Value loss = batch_loss(setup.architecture, setup.loss_config,
                                  head_parameters(setup.architecture, x, layers),
                                  graph.input("labels", {DType::i32, {batch}}), layers);
    Optimizer sgd(backend, {{.method = OptimizerMethod::sgd}});
    sgd.minimize(loss, layers);
    Program program(backend, graph, {});
    for (Index row = 0; row < batch; ++row) {
        program.input("labels").values<std::int32_t>()[row] = row % setup.architecture.classes;
    }
    fill_with_noise(program.input("x"), 0);
    sgd.step(program, 0.01);
    for (int step = 1; step < 4; ++step) {
        fill_with_noise(program.input("x"), step);
        // Profiling runs the kernels sequentially.
        setup.overlapped ? program.run() : void(program.profile_kernels());
    }
    return parameters.get_state_dict();
}

void check_state_dicts_close(const StateDict& actual, const StateDict& expected, double tolerance) {
    for (const auto& [name, tensor] : expected) {
        CHECK_MESSAGE(compute_relative_error(actual.at(name), tensor) <= tolerance, name);
    }
}

}  // namespace

TEST_CASE("the op table matches the reference in f32") {
    check_against_reference({make_gpu_backend({.tf32 = false}).get()}, {});
}

TEST_CASE("the op table matches the reference in bf16") {
    // Rounding to bf16 alone gives a relative error of 2e-3.
    check_against_reference({make_gpu_backend().get()}, {DType::bf16, 1e-2, true});
}

TEST_CASE("the op table's convolutions match the reference in TF32") {
    const auto backend = make_gpu_backend(), reference = make_reference_backend();
    for (const OpCase& op_case : make_op_cases()) {
        if (!op_case.name.starts_with("convolution")) continue;
        INFO(op_case.name);
        // Truncating two operands to 11 bits gives a relative error of at most 1e-3.
        check_state_dicts_close(run_case(op_case, *backend, {}), run_case(op_case, *reference, {}),
                                1.5e-3);
    }
}

// Run this case under compute-sanitizer, which cannot detect invalid accesses within an arena.
TEST_CASE("the op table's results are bit-identical without buffer reuse") {
    const auto backend = make_gpu_backend();
    for (const OpCase& op_case : make_op_cases()) {
        for (const DType dtype : {DType::f32, DType::bf16}) {
            if (dtype == DType::bf16 && !op_case.supports_bf16) continue;
            INFO(op_case.name);
            check_state_dicts_close(
                run_case(op_case, *backend, {.dtype = dtype, .program = {false}}),
                run_case(op_case, *backend, {.dtype = dtype, .program = {true}}), 0);
        }
    }
}

TEST_CASE("ten training steps match PyTorch") {
    const StepErrors errors = check_resnet_steps(*make_gpu_backend({.tf32 = false}));
    MESSAGE("largest errors: loss ", errors.loss, ", weights ", errors.weights);
}

TEST_CASE("training matches the reference backend for every compatible head and loss") {
    const auto backend = make_gpu_backend(), reference = make_reference_backend();
    int pair_count = 0;
    for (const ComponentSchema& head : get_head_schemas()) {
        for (const ComponentSchema& loss : get_loss_schemas()) {
            const TrainingSetup setup{
                {{.hidden = {16}}, {head.name}, 5}, {{{loss.name}}}, {DType::f32, {12, 6}}};
            try {
                check_head_and_losses({head.name}, setup.loss_config.losses, 5);
            } catch (const Error& error) {
                REQUIRE(error.is_user_error());
                continue;
            }
            INFO(head.name, " with ", loss.name);
            check_state_dicts_close(train_weights(setup, *backend),
                                    train_weights(setup, *reference), 1e-4);
            ++pair_count;
        }
    }
    CHECK(pair_count > 50);
}

TEST_CASE("each image backbone is deterministic, with and without stream overlap") {
    for (const char* name : {"resnet18", "resnet50", "beckham"}) {
        for (const DType dtype : {DType::bf16, DType::f32}) {
            INFO(std::string(name), " in ", std::string(to_string(dtype)));
            TrainingSetup setup{{{.name = name}, {"normal"}, 5}, {}, {dtype, {16, 96, 96, 3}}};
            const StateDict overlapped = train_weights(setup, *make_gpu_backend());
            setup.overlapped = false;
            check_state_dicts_close(train_weights(setup, *make_gpu_backend()), overlapped, 0);
        }
    }
}

TEST_CASE("an out-of-memory error has its own code, and leaves the backend usable") {
    const auto backend = make_gpu_backend();
    try {
        backend->allocate_buffer(Index{1} << 42);
        FAIL("expected an out_of_memory error");
    } catch (const Error& error) {
        CHECK(error.get_code() == ErrorCode::out_of_memory);
    }
    CHECK(backend->create_variable(Tensor::of<float>({1}, {3})).read_tensor().elements()[0] == 3);
}

#ifdef RUNG_NCCL
TEST_CASE("training with an NCCL group of one rank matches a single process") {
    struct SingleRankGroup : ProcessGroup {
        int get_rank() const override { return 0; }
        int get_world_size() const override { return 1; }
        int get_local_rank() const override { return 0; }
        int get_local_world_size() const override { return 1; }
        // The only all-reduce on the host is the status flag that precedes linking.
        void all_reduce(TypedPointer /*elements*/, Index count) override { REQUIRE(count == 1); }
        void start_all_reduce(TypedPointer data, Index count) override { all_reduce(data, count); }
        void wait_all_reduce(TypedPointer elements) override { all_reduce(elements, 0); }
        void broadcast(void* /*data*/, Index /*bytes*/) override {}
    } process_group;
    TrainingSetup setup{
        {{.name = "resnet18", .width = 8}, {"normal"}, 5}, {}, {DType::f32, {8, 64, 64, 3}}};
    const StateDict expected = train_weights(setup, *make_gpu_backend());
    setup.process_group = &process_group;
    check_state_dicts_close(train_weights(setup, *make_gpu_backend()), expected, 1e-5);
}
#endif
