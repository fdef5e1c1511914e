#include "engine/backends/cpu/cpu_backend.h"

#include <chrono>

#include "engine/backends/cpu/kernels.h"
#include "engine/backends/cpu/runtime/thread_scratchpad.h"
#include "engine/backends/fusions/norm_pool.h"
#include "engine/backends/reference/reference_backend.h"
#include "engine/ops/collective.h"
#include "engine/ops/dropout.h"
#include "engine/ops/ops.h"
#include "engine/ops/optimizer_step.h"
#include "engine/ops/sample_images.h"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace rung {
namespace cpu {
namespace {

// Weight decay drives unused weights toward zero, and arithmetic on denormals is many times slower.
// While this guard exists, the calling thread and its workers flush them to zero.
class FlushDenormalsGuard {
public:
    FlushDenormalsGuard() { set_mode(saved_mode_ | flush_bits); }
    ~FlushDenormalsGuard() { set_mode(saved_mode_); }
    FlushDenormalsGuard(const FlushDenormalsGuard&) = delete;
    FlushDenormalsGuard& operator=(const FlushDenormalsGuard&) = delete;

private:
#if defined(__x86_64__)
    static constexpr std::uint64_t flush_bits = 0x8040;  // MXCSR's FTZ and DAZ
    static std::uint64_t get_mode() { return _mm_getcsr(); }
    static void set_mode(std::uint64_t bits) { _mm_setcsr(static_cast<unsigned>(bits)); }
#elif defined(__aarch64__)
    static constexpr std::uint64_t flush_bits = 1 << 24;  // FPCR's FZ
    static std::uint64_t get_mode() {
        std::uint64_t bits = 0;
        asm volatile("mrs %0, fpcr" : "=r"(bits));
        return bits;
    }
    static void set_mode(std::uint64_t bits) { asm volatile("msr fpcr, %0" : : "r"(bits)); }
#else
    static constexpr std::uint64_t flush_bits = 0;
    static std::uint64_t get_mode() { return 0; }
    static void set_mode(std::uint64_t /*bits*/) {}
#endif

    std::uint64_t saved_mode_ = get_mode();
};

// A whole step of a small network takes less time than starting a parallel region.
bool needs_parallel_region(const std::vector<BoundKernel>& kernels) {
    constexpr std::size_t large_bytes = 1 << 17;
    return std::ranges::any_of(kernels, [](const BoundKernel& bound) {
        return std::ranges::any_of(bound.read_ranges,
                                   [](auto range) { return range.size() >= large_bytes; });
    });
}

// The fused kernels exist only for f32.
bool has_only_f32_norms(const NodeSchedule& schedule) {
    return std::ranges::all_of(schedule.nodes, [](const Node& node) {
        return !node.get_op_if<BatchNormApply>() || node.get_dispatch_dtype() == DType::f32;
    });
}

// Every reference kernel that this backend may run. A node with no entry here and no CPU kernel is
// an `unsupported` error, so a new op or function cannot fall back to a single thread unnoticed.
void import_reference_kernels(KernelRegistry& registry) {
    using enum DType;
    const KernelRegistry source = make_reference_registry();
    registry.import_kernels<Copy, Reshape, Zero, AllReduce>(source, all_dtypes);
    // The general cases, which heads and losses use and f32 backbones do not.
    registry.import_kernels<Sum, LogSumExp, CumSum, Broadcast, MatMul>(source, all_dtypes);
    registry.import_kernels<Unary, UnaryGradient>(source, all_dtypes, [](const Node& node) {
        const auto* op = node.get_op_if<Unary>();
        return (op ? op->function : node.get_op_if<UnaryGradient>()->function) <=
               UnaryFunction::log_one_minus_exp;
    });
    registry.import_kernels<Binary, BinaryGradient>(source, all_dtypes, [](const Node& node) {
        const auto* op = node.get_op_if<Binary>();
        return (op ? op->function : node.get_op_if<BinaryGradient>()->function) <=
               BinaryFunction::log_normal_mass;
    });
    // The backbone ops in every dtype except f32: bf16, and f64 for gradient checks.
    registry.import_kernels<Convolution, ConvolutionInputGradient, ConvolutionWeightGradient,
                            MaxPool, MaxPoolGradient, AveragePool, AveragePoolGradient,
                            SampleImages, Dropout, ChannelSums, BatchNormStatistics, BatchNormApply,
                            BatchNormGradientSums, BatchNormInputGradient, OptimizerStep>(
        source, {u8, u16, i32, bf16, f64});
}

class CpuBackend : public Backend {
public:
    explicit CpuBackend(const CpuOptions& options) : context_(make_cpu_context(options)) {
        import_reference_kernels(registry_);
        const KernelRegistrar registrar = {registry_, context_};
        register_space_to_depth_kernels(registrar);
        register_convolution_kernels(registrar);
        register_norm_kernels(registrar);
        register_image_kernels(registrar);
        register_layout_kernels(registrar);
        register_elementwise_kernels(registrar);
    }

    std::string get_description() const override { return describe_context(context_); }
    Kernel create_kernel(const Node& node) override { return registry_.create_kernel(node); }

    void rewrite_schedule(NodeSchedule& schedule) override {
        rewrite_stems(schedule);
        rewrite_convolutions(schedule, context_);
        if (has_only_f32_norms(schedule)) fuse_norm_and_pool(schedule);
        // Only the gradient reads the indices of the maxima.
        for (Node& node : schedule.nodes) {
            if (!node.get_op_if<MaxPool>() || node.get_dispatch_dtype() != DType::f32) continue;
            Value& indices = node[MaxPool::indices];
            if (schedule.find_consumers(indices).empty()) indices = {};
        }
    }

    std::function<void()> link_kernels(std::vector<BoundKernel> kernels) override {
        for (BoundKernel& bound : kernels) bind_scratchpad(scratchpad_, bound.kernel);
        const int thread_count = needs_parallel_region(kernels) ? context_.thread_count : 1;
        return [thread_count, run = Backend::link_kernels(std::move(kernels))] {
            const FlushDenormalsGuard flush;
            run_parallel_region(thread_count, run);
        };
    }

    std::vector<double> time_kernels(const std::vector<BoundKernel>& bound) override {
        const FlushDenormalsGuard flush;
        std::vector<double> seconds;
        run_parallel_region(context_.thread_count, [&] { seconds = Backend::time_kernels(bound); });
        return seconds;
    }

private:
    CpuContext context_;
    ThreadScratchpad scratchpad_;
    KernelRegistry registry_{"cpu", to_string(context_.instruction_set)};
};

double measure_min_seconds(FunctionRef<> work) {
    std::chrono::duration<double> fastest = std::chrono::hours(1);
    for (int attempt = 0; attempt < 5; ++attempt) {
        const auto start = std::chrono::steady_clock::now();
        work();
        fastest = std::min<decltype(fastest)>(fastest, std::chrono::steady_clock::now() - start);
    }
    return fastest.count();
}

}  // namespace
}  // namespace cpu

std::unique_ptr<Backend> make_cpu_backend(const CpuOptions& options) {
    return std::make_unique<cpu::CpuBackend>(options);
}

CpuPeak measure_cpu_peak(const CpuOptions& options) {
    using namespace cpu;
    const CpuContext context = make_cpu_context(options);
    const GemmKernels& gemm = context.simd.gemm;
    const Index items = Index{16} * context.thread_count;
    constexpr Index iterations = 1 << 19;
    const double multiply_adds = gemm.run_fma_loop(iterations) * static_cast<double>(items);
    const double arithmetic_seconds = measure_min_seconds(
        [&] { context.parallel_for(items, [&](Index, int) { gemm.run_fma_loop(iterations); }); });

    const Tensor buffer(DType::f32, {Index{1} << 26});
    const double memory_seconds = measure_min_seconds([&] {
        context.parallel_for_rows(buffer.get_element_count(), 1, [&](IndexRange range) {
            float* data = get_floats(buffer.elements(), range.first);
            context.simd.copy.sum_arrays(data, 0, 1, data, range.size());
        });
    });
    return {2 * multiply_adds / arithmetic_seconds,
            2 * static_cast<double>(buffer.get_byte_count()) / memory_seconds};
}

}  // namespace rung
