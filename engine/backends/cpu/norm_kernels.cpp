// The passes of batch norm (simd/norm.cpp), partitioned across threads by rows of pixels.
#include "engine/backends/cpu/kernels.h"
#include "engine/backends/cpu/runtime/partial_sums.h"
#include "engine/backends/reference/training_kernels.h"

namespace rung::cpu {
namespace {

struct NormShape {
    Index rows, channels;

    explicit NormShape(Value x)
        : rows(x.get_shape().with_dimension(-1, 1).get_element_count()),
          channels(x.get_shape()[-1]) {}

    PartialSums reserve_sums(ScratchpadLayout& layout) const {
        constexpr Index min_rows = 32, min_floats = 1 << 14;
        const Index parts = std::min(rows / min_rows, rows * channels / min_floats);
        return {layout, std::clamp<Index>(parts, 1, PartialSums::max_parts / 4), channels};
    }

    // Calls add_rows(rows, sums) for each part, and merges the parts into `totals`.
    void reduce_rows(const CpuContext& context, const PartialSums& partials, std::byte* scratchpad,
                     double* totals, FunctionRef<IndexRange, double*> add_rows) const {
        const Index part_count = partials.get_partition_count();
        partials.clear_partial_sums(scratchpad);
        context.parallel_for(part_count, [&](Index part, int) {
            add_rows(get_subrange(rows, part, part_count),
                     partials.get_partial_sums(scratchpad, part));
        });
        partials.merge_partial_sums(scratchpad, totals);
    }
};

Kernel make_channel_sums_kernel(const CpuContext& context, const Op& /*op*/, const Node& node) {
    const NormShape shape(node[ChannelSums::x]);
    ScratchpadLayout layout;
    const PartialSums partials = shape.reserve_sums(layout);
    constexpr Index group_size = 64;
    std::vector<Index> offsets(group_size);
    for (Index row = 0; row < group_size; ++row) offsets[row] = row * shape.channels;
    const auto run_kernel = [=](const KernelArguments& args) {
        const auto add_rows = [&](IndexRange rows, double* sums) {
            for (Index row = rows.first; row < rows.end; row += group_size) {
                const Pixels pixels = {get_floats(args[ChannelSums::x], row * shape.channels),
                                       offsets.data(), std::min(group_size, rows.end - row),
                                       shape.channels};
                context.simd.norm.add_channel_sums(pixels, sums, sums + shape.channels);
            }
        };
        shape.reduce_rows(context, partials, args.scratchpad,
                          args[ChannelSums::sums].get_pointer<double>(), add_rows);
    };
    return {run_kernel, layout.get_byte_count()};
}

// The statistics are a few f64 operations per channel, so this runs the reference formula.
Kernel make_statistics_kernel(const CpuContext& context, const BatchNormStatistics& op,
                              const Node& node) {
    return reference::make_kernel(op, node, make_threaded_loop(context));
}

Kernel make_apply_kernel(const CpuContext& context, const BatchNormApply& op, const Node& node) {
    const NormShape shape(node[op.x]);
    const auto normalize_rows = [=](const KernelArguments& args, IndexRange rows) {
        const Index first = rows.first * shape.channels;
        context.simd.norm.normalize_rows(
            get_norm_parameters(args, shape.channels, op.relu), get_floats(args[op.x], first),
            get_floats(args[op.residual], first), get_floats(args[op.y], first), rows.size());
    };
    return make_row_kernel(context, shape.rows, shape.channels, normalize_rows, op.x);
}

Kernel make_gradient_sums_kernel(const CpuContext& context, const BatchNormGradientSums& op,
                                 const Node& node) {
    const NormShape shape(node[op.x]);
    ScratchpadLayout layout;
    const PartialSums partials = shape.reserve_sums(layout);
    const auto run_kernel = [=](const KernelArguments& args) {
        double* totals = args[op.sums].get_pointer<double>();
        shape.reduce_rows(context, partials, args.scratchpad, totals, [&](auto rows, double* sums) {
            const Index first = rows.first * shape.channels;
            context.simd.norm.add_gradient_sums(
                get_norm_parameters(args, shape.channels, op.relu), get_floats(args[op.x], first),
                get_floats(args[op.dy], first), get_floats(args[op.y], first),
                get_floats(args[op.masked_dy], first), rows.size(), sums);
        });
        std::copy_n(totals + shape.channels, shape.channels, get_floats(args[op.dgamma]));
        std::copy_n(totals, shape.channels, get_floats(args[op.dbeta]));
    };
    return {run_kernel, layout.get_byte_count(), op.dy};
}

Kernel make_input_gradient_kernel(const CpuContext& context, const BatchNormInputGradient& op,
                                  const Node& node) {
    const NormShape shape(node[op.x]);
    ScratchpadLayout layout;
    const auto slot = layout.reserve_array(2 * shape.channels);
    const auto run_kernel = [=](const KernelArguments& args) {
        const NormParameters norm = get_norm_parameters(args, shape.channels, op.relu);
        const auto means =
            compute_gradient_means(args[op.sums], op.get_inverse_count(), shape.channels,
                                   slot.get_pointer(args.scratchpad));
        context.parallel_for_rows(shape.rows, shape.channels, [&](IndexRange rows) {
            const Index first = rows.first * shape.channels;
            context.simd.norm.compute_input_gradient(norm, means, get_floats(args[op.x], first),
                                                     get_floats(args[op.dy], first),
                                                     get_floats(args[op.dx], first), rows.size());
        });
    };
    return {run_kernel, layout.get_byte_count(), op.x};
}

}  // namespace

NormParameters get_norm_parameters(const KernelArguments& args, Index channels, bool relu) {
    const float* mean = get_floats(args[BatchNormOp::statistics]);
    const float* gamma = get_floats(args[BatchNormOp::gamma]);
    return {mean, mean + channels, gamma, get_floats(args[BatchNormOp::beta]), channels, relu};
}

BatchNormGradientMeans compute_gradient_means(TypedPointer sums, double scale, Index channels,
                                              float* means) {
    const double* totals = sums.get_pointer<double>();
    for (Index i = 0; i < 2 * channels; ++i) means[i] = static_cast<float>(scale * totals[i]);
    return {means, means + channels};
}

void register_norm_kernels(const KernelRegistrar& registrar) {
    registrar.register_simd<ChannelSums>("channel_sums", make_channel_sums_kernel);
    registrar.register_baseline<BatchNormStatistics>("statistics", {DType::f32},
                                                     make_statistics_kernel);
    registrar.register_simd<BatchNormApply>("normalize", make_apply_kernel);
    registrar.register_simd<BatchNormGradientSums>("gradient_sums", make_gradient_sums_kernel);
    registrar.register_simd<BatchNormInputGradient>("input_gradient", make_input_gradient_kernel);
}

}  // namespace rung::cpu
