// The CPU kernels, one family per file. A factory returns an empty Kernel for a node that it does
// not support.
#pragma once

#include "engine/backends/cpu/runtime/cpu_context.h"
#include "engine/graph/backend.h"

namespace rung::cpu {

// A space-to-depth block is 2x2 pixels of three channels, zero-padded to a cache line.
constexpr Index block_value_count = 12;

// A stem's convolution or weight gradient over such blocks. It reports the original FLOP count.
template <class SomeOp>
struct SpaceToDepthOp : SomeOp {
    double stem_flops = 0;

    double count_flops(const Node& /*node*/) const override { return stem_flops; }
};

// Rewrites 7x7 stems as 4x4 convolutions. It must run before rewrite_convolutions.
void rewrite_stems(NodeSchedule& schedule);
// Rewrites f32 convolutions and matmuls as primitives on packed weights, and fuses the bias,
// inference batch norm, ReLU or channel sums that follow each.
void rewrite_convolutions(NodeSchedule& schedule, const CpuContext& context);

// Registers factories of the form Kernel(const CpuContext&, const SomeOp&, const Node&).
struct KernelRegistrar {
    KernelRegistry& registry;
    const CpuContext& context;

    // An f32 kernel whose loops are in simd/, compiled for the context's ISA.
    template <class SomeOp>
    void register_simd(const char* name, auto factory) const {
        registry.register_kernel<SomeOp>({DType::f32}, {name, to_string(context.instruction_set)},
                                         std::bind_front(factory, context));
    }

    // A kernel that is compiled once, for the baseline ISA.
    template <class SomeOp>
    void register_baseline(const char* name, DTypeList dtypes, auto factory) const {
        registry.register_kernel<SomeOp>(dtypes, {name, to_string(InstructionSet::baseline)},
                                         std::bind_front(factory, context));
    }
};

void register_space_to_depth_kernels(const KernelRegistrar& registrar);
void register_convolution_kernels(const KernelRegistrar& registrar);
void register_norm_kernels(const KernelRegistrar& registrar);
void register_image_kernels(const KernelRegistrar& registrar);
void register_layout_kernels(const KernelRegistrar& registrar);
void register_elementwise_kernels(const KernelRegistrar& registrar);

using RowFunction = std::function<void(const KernelArguments&, IndexRange rows)>;

// A kernel that partitions the rows of a matrix across threads, and calls `loop` for each chunk.
inline Kernel make_row_kernel(const CpuContext& context, Index rows, Index columns,
                              const RowFunction& loop, InputSlot in_place_input = InputSlot::none) {
    if (context.count_row_chunks(rows, columns) == 1) {
        return {[=](const KernelArguments& args) { loop(args, {0, rows}); }, 0, in_place_input};
    }
    const auto run_kernel = [=](const KernelArguments& args) {
        context.parallel_for_rows(rows, columns, [&](IndexRange chunk) { loop(args, chunk); });
    };
    return {run_kernel, 0, in_place_input};
}

// A kernel that calls process_row(args, row) for each of `rows` rows.
Kernel make_per_row_kernel(const CpuContext& context, Index rows, Index columns, auto process_row) {
    return make_row_kernel(context, rows, columns, [=](const auto& args, IndexRange chunk) {
        for (Index row = chunk.first; row < chunk.end; ++row) process_row(args, row);
    });
}

// A Loop for the formulas of backends/reference that partitions the elements across threads. The
// results are bit-identical to the reference. `reads_per_element` sets the chunk size.
inline auto make_threaded_loop(const CpuContext& context, Index reads_per_element = 1) {
    return [=](Index count, auto formula) {
        const auto run_range = [=](KernelArguments args, IndexRange range) {
            for (Index i = range.first; i < range.end; ++i) formula(args, i);
        };
        return make_row_kernel(context, count, reads_per_element, run_range);
    };
}

// For the plain and the fused batch norm kernels. `args` are those of a BatchNormOp.
NormParameters get_norm_parameters(const KernelArguments& args, Index channels, bool relu);
// Stores the f64 gradient sums times `scale` in `means`. Both are [2, channels].
BatchNormGradientMeans compute_gradient_means(TypedPointer sums, double scale, Index channels,
                                              float* means);

}  // namespace rung::cpu
