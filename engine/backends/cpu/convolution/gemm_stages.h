// The stages that im2col and Winograd convolutions run before and after their GEMMs.
#pragma once

#include "engine/backends/cpu/convolution/convolution.h"
#include "engine/backends/cpu/runtime/partial_sums.h"

namespace rung::cpu {

// The weights at one kernel offset are a matrix [src channels, dst channels]. This copies blocks of
// that matrix into GEMM panels.
class WeightPacker {
public:
    static constexpr Index max_panel_width = 64, max_block_floats = 1024;
    const Index panel_width, panel_count;

    WeightPacker(const CpuContext& context, const ConvolutionDescriptor& desc)
        : panel_width(context.gemm.panel_width),
          panel_count(ceil_div(desc.dst.channels, panel_width)),
          context_(context),
          desc_(desc) {}

    // Calls function(rows, panel) for each block. Columns are assigned to threads in order, as in
    // the GEMMs, so that each thread tends to pack the panels that it will read.
    void for_each_block(FunctionRef<IndexRange, Index> function) const;

    void pack_block(const float* weights, Index kernel_offset, IndexRange rows, Index panel,
                    float* dst) const;

private:
    CpuContext context_;
    ConvolutionDescriptor desc_;
    Index block_rows_ = std::min<Index>(32, max_block_floats / panel_width);
};

// Applies the epilogue to results that are still in cache, and accumulates their channel sums.
class EpilogueRunner {
public:
    EpilogueRunner(const CpuContext& context, const ConvolutionArguments& args,
                   const PartialSums& sums);

    // The epilogue for `channels`, or nullopt if it is the identity.
    std::optional<Epilogue> get_epilogue(IndexRange channels) const;
    void add_sums(Index part, const Index* pixels, Index count, IndexRange channels) const;
    // Also calls add_sums. `results` has a row per pixel, or is null if they are already in dst.
    void apply_epilogue(Index part, const Index* pixels, Index count, IndexRange channels,
                        const float* results = nullptr, Index results_stride = 0) const;
    // Call after the last pixel.
    void merge_sums() const;

private:
    const SimdKernels& simd_;
    const ConvolutionArguments& args_;
    const PartialSums& sums_;
};

// The number of parts per item that balances the load of the threads. Each part repeats some work,
// but transferring data between cores can cost more than that.
Index choose_partition_count(const CpuContext& context, Index items, Index max_parts);

// Partitions a matrix into nearly square parts, aligned to cache lines, in row-major order.
class MatrixPartition {
public:
    // Makes about `count` parts, or more if a dimension would exceed `max_size`.
    MatrixPartition(Index rows, Index columns, Index count, Index max_size = Index{1} << 30);

    Index get_partition_count() const { return ceil_div(rows_, height_) * x_parts_; }
    Index get_max_rows() const { return height_; }
    Index get_max_columns() const { return width_; }
    IndexRange get_rows(Index part) const { return get_block(rows_, part / x_parts_, height_); }
    IndexRange get_columns(Index part) const {
        return get_block(columns_, part % x_parts_, width_);
    }

private:
    Index rows_, columns_, height_, width_, x_parts_;
};

// Part `index` of `parts`, in whole cache lines.
inline PrefetchRange split_prefetch_range(const PrefetchRange& range, Index index, Index parts) {
    const IndexRange lines = get_subrange(range.count / cache_line_floats, index, parts);
    return {range.data + lines.first * cache_line_floats, lines.size() * cache_line_floats};
}

// The minimum number of multiply-adds that justifies dispatch to another thread.
constexpr Index min_parallel_work = Index{1} << 19;

Kernel make_gradient_kernel(const CpuContext& context, const auto& gradient) {
    using Slots = ConvolutionWeightGradient;
    return gradient.make_kernel(context, [=](const KernelArguments& args, const auto& buffers) {
        gradient({get_floats(args[Slots::x]), get_floats(args[Slots::dy]),
                  get_floats(args[Slots::dweight]), args.scratchpad, buffers});
    });
}

}  // namespace rung::cpu
