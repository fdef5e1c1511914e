#include "engine/backends/cpu/convolution/gemm_stages.h"

namespace rung::cpu {

Index choose_partition_count(const CpuContext& context, Index items, Index max_parts) {
    // The built-in GEMM sums each element in the same order for any partition. OpenBLAS may not, so
    // its GEMMs are always partitioned as for four threads.
    const Index threads = context.is_builtin_gemm() ? context.thread_count : 4;
    Index parts = 1;
    while (2 * parts <= max_parts && 8 * round_up(items * parts, threads) > 9 * items * parts) {
        parts *= 2;
    }
    return parts;
}

MatrixPartition::MatrixPartition(Index rows, Index columns, Index count, Index max_size)
    : rows_(rows), columns_(columns) {
    const auto get_part_size = [](Index size, Index parts) {
        return std::max(round_up(ceil_div(size, parts), cache_line_floats), cache_line_floats);
    };
    Index y_parts = ceil_div(rows, max_size);
    Index x_parts = std::max<Index>(ceil_div(columns, max_size), 1);
    while (y_parts * x_parts < count)
        (rows / y_parts >= columns / x_parts ? y_parts : x_parts) *= 2;
    height_ = get_part_size(rows, y_parts);
    width_ = get_part_size(columns, x_parts);
    x_parts_ = ceil_div(columns, width_);
}

void WeightPacker::for_each_block(FunctionRef<IndexRange, Index> function) const {
    const IndexRange rows = {0, desc_.src.channels};
    // For the input gradient, adjacent panels are contiguous in memory.
    const Index group = desc_.is_forward ? 1 : max_panel_width / panel_width;
    const Index group_floats = group * panel_width * get_kernel_area(desc_.window) * rows.size();
    context_.parallel_for_rows(ceil_div(panel_count, group), group_floats, [&](IndexRange groups) {
        for (Index i = groups.first; i < groups.end; ++i) {
            const IndexRange panels = get_block(panel_count, i, group);
            for (Index block = 0; block * block_rows_ < rows.size(); ++block) {
                for (Index panel = panels.first; panel < panels.end; ++panel) {
                    function(rows.get_block(block, block_rows_), panel);
                }
            }
        }
    });
}

void WeightPacker::pack_block(const float* weights, Index kernel_offset, IndexRange rows,
                              Index panel, float* dst) const {
    const Index stride = get_kernel_area(desc_.window) * desc_.window.in_channels;
    const float* matrix = weights + kernel_offset * desc_.window.in_channels;
    const IndexRange columns = get_block(desc_.dst.channels, panel, panel_width);
    if (columns.size() < panel_width) std::fill_n(dst, rows.size() * panel_width, 0.0F);
    // In memory, output channels are the rows.
    const IndexRange outer = desc_.is_forward ? columns : rows;
    const IndexRange inner = desc_.is_forward ? rows : columns;
    const float* src = matrix + outer.first * stride + inner.first;
    if (rows.end < desc_.src.channels) {
        const float* next_block = src + block_rows_ * (desc_.is_forward ? 1 : stride);
        for (Index row = 0; row < outer.size(); ++row) {
            for (Index i = 0; i < inner.size(); i += cache_line_floats) {
                __builtin_prefetch(next_block + row * stride + i, 0, 2);
            }
        }
    }
    const CopyKernels& copy = context_.simd.copy;
    const auto copy_block = desc_.is_forward ? copy.transpose_matrix : copy.copy_matrix;
    copy_block(src, stride, dst, panel_width, outer.size(), inner.size());
}

EpilogueRunner::EpilogueRunner(const CpuContext& context, const ConvolutionArguments& args,
                               const PartialSums& sums)
    : simd_(context.simd), args_(args), sums_(sums) {
    if (args.sums != nullptr) sums.clear_partial_sums(args.scratchpad);
}

std::optional<Epilogue> EpilogueRunner::get_epilogue(IndexRange channels) const {
    Epilogue part = args_.epilogue;
    bool has_terms = part.relu;
    for (const float** operand : {&part.scale, &part.shift, &part.residual}) {
        if (*operand == nullptr) continue;
        *operand += channels.first;
        has_terms = true;
    }
    return has_terms ? std::optional(part) : std::nullopt;
}

void EpilogueRunner::add_sums(Index part, const Index* pixels, Index count,
                              IndexRange channels) const {
    if (args_.sums == nullptr) return;
    double* sums = sums_.get_partial_sums(args_.scratchpad, part) + channels.first;
    simd_.norm.add_channel_sums({args_.dst + channels.first, pixels, count, channels.size()}, sums,
                                sums + sums_.get_channel_count());
}

void EpilogueRunner::apply_epilogue(Index part, const Index* pixels, Index count,
                                    IndexRange channels, const float* results,
                                    Index results_stride) const {
    const std::optional<Epilogue> epilogue = get_epilogue(channels);
    if (epilogue || results != nullptr) {
        simd_.copy.apply_epilogue(results, results_stride, epilogue.value_or(Epilogue{}),
                                  {args_.dst + channels.first, pixels, count, channels.size()});
    }
    add_sums(part, pixels, count, channels);
}

void EpilogueRunner::merge_sums() const {
    if (args_.sums != nullptr) sums_.merge_partial_sums(args_.scratchpad, args_.sums);
}

}  // namespace rung::cpu
