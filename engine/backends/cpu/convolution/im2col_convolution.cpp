// The general convolution, for any kernel size, stride and padding:
//
//     results [pixels, channels] = patches [pixels, depth] * weights [depth, channels]
//
// A thread gathers `block_rows` patches, at most `max_depth` columns at a time, so that they stay
// in its cache while it streams the packed weights.
#include "engine/backends/cpu/convolution/gemm_stages.h"
#include "engine/backends/cpu/convolution/im2col_matrix.h"

namespace rung::cpu {
namespace {

constexpr Index block_rows = 96, max_depth = 512, max_columns = 512;
static_assert(block_rows <= max_sparse_rows && max_depth <= max_sparse_depth);

class Im2colConvolution : public ConvolutionPrimitive {
public:
    Im2colConvolution(const CpuContext& context, const ConvolutionDescriptor& desc)
        : context_(context), desc_(desc), packer_(context, desc) {
        Index work = 0;
        for (const Im2colMatrix& matrix : make_im2col_matrices(desc)) {
            const Index rows = matrix.get_row_count(), blocks = ceil_div(rows, block_rows);
            const Index count =
                std::min(blocks > 1 ? round_up(blocks, 2) : 1, PartialSums::max_parts);
            for (Index group = 0; group < count; ++group) {
                groups_.push_back({phases_.size(), get_subrange(rows, group, count)});
            }
            phases_.push_back({matrix, packed_floats_});
            packed_floats_ += packer_.panel_count * matrix.get_column_count() * packer_.panel_width;
            work += rows * matrix.get_column_count() * desc.dst.channels;
        }
        // With few pixels, the channels are also partitioned across threads.
        const Index max_parts = work / min_parallel_work / std::ssize(groups_);
        const Index blocks =
            std::max(ceil_div(desc.dst.channels, max_columns),
                     choose_partition_count(context, std::ssize(groups_), max_parts));
        block_columns_ = round_up(ceil_div(desc.dst.channels, blocks), packer_.max_panel_width);

        patches_ = thread_layout.reserve_array(block_rows * pad_stride(max_depth));
        results_ = thread_layout.reserve_array(block_rows * pad_stride(block_columns_));
        sums_ = PartialSums(layout, std::ssize(groups_), desc.dst.channels);
    }

    Index get_packed_size() const override { return std::max<Index>(packed_floats_, 1); }

    // The layout of each phase is [panel][kernel offset][src channel][column of the panel].
    void pack_weights(const float* weights, float* packed) const override {
        packer_.for_each_block([&](IndexRange rows, Index panel) {
            for (const auto& [matrix, offset] : phases_) {
                for (Index k = 0; k < matrix.get_patch_area(); ++k) {
                    const Index row =
                        panel * matrix.get_column_count() + k * desc_.src.channels + rows.first;
                    packer_.pack_block(weights, matrix.get_kernel_offset(k), rows, panel,
                                       packed + offset + row * packer_.panel_width);
                }
            }
        });
    }

    void run_convolution(const ConvolutionArguments& args) const override {
        const EpilogueRunner runner(context_, args, sums_);
        const Index channels = desc_.dst.channels, group_count = std::ssize(groups_);
        const Index column_blocks = ceil_div(channels, block_columns_);
        // A thread gets consecutive items, which should share the larger operand.
        const bool by_columns = phases_[0].matrix.get_row_count() < channels;
        context_.parallel_for(group_count * column_blocks, [&](Index item, int worker) {
            const Index group = by_columns ? item % group_count : item / column_blocks;
            const Index column_block = by_columns ? item / group_count : item % column_blocks;
            const IndexRange columns = get_block(channels, column_block, block_columns_);
            const IndexRange rows = groups_[group].rows;
            const Index blocks = ceil_div(rows.size(), block_rows);
            for (Index block = 0; block < blocks; ++block) {
                convolve_block(args, runner, group, rows.get_subrange(block, blocks), columns,
                               worker);
            }
        });
        runner.merge_sums();
    }

private:
    struct Phase {
        Im2colMatrix matrix;
        Index packed_offset;
    };

    // Rows that one thread processes in order.
    struct RowGroup {
        std::size_t phase;
        IndexRange rows;
    };

    struct Job {
        const Phase& phase;
        IndexRange rows, columns;
        const Im2colMatrix::Block& block;  // for `rows`
        float* patches;
    };

    void convolve_block(const ConvolutionArguments& args, const EpilogueRunner& runner, Index group,
                        IndexRange rows, IndexRange columns, int worker) const {
        const Phase& phase = phases_[groups_[group].phase];
        const Index depth = phase.matrix.get_column_count();
        const Epilogue& epilogue = args.epilogue;
        const bool is_in_place = epilogue.residual == args.dst;
        const bool only_accumulates = is_in_place && epilogue.scale == nullptr &&
                                      epilogue.shift == nullptr && !epilogue.relu &&
                                      args.sums == nullptr;
        if (only_accumulates && depth == 0) return;
        Im2colMatrix::Block block;
        phase.matrix.locate_rows(rows, block);
        const Job job = {phase, rows, columns, block, patches_.get_pointer(args.buffers[worker])};

        const bool writes_directly = phase.matrix.is_output_contiguous() && depth > 0 &&
                                     depth <= max_depth && only_accumulates == is_in_place &&
                                     columns.size() % context_.gemm.lanes == 0;
        if (writes_directly) {
            multiply_block(args, job, args.dst + block.dst_offsets[0] + columns.first,
                           desc_.dst.channels, is_in_place);
            if (!is_in_place)
                runner.apply_epilogue(group, block.dst_offsets, block.row_count, columns);
            return;
        }
        float* results = results_.get_pointer(args.buffers[worker]);
        const Index stride = pad_stride(columns.size());
        if (depth == 0) std::fill_n(results, rows.size() * stride, 0.0F);
        multiply_block(args, job, results, stride, false);
        runner.apply_epilogue(group, block.dst_offsets, block.row_count, columns, results, stride);
    }

    void multiply_block(const ConvolutionArguments& args, const Job& job, float* results,
                        Index stride, bool accumulate) const {
        const Im2colMatrix& matrix = job.phase.matrix;
        const Index depth = matrix.get_column_count(), width = packer_.panel_width;
        const Index chunks = ceil_div(depth, max_depth);
        const bool needs_gather = !matrix.is_input() || chunks > 1;
        const float* weights =
            args.packed_weights + job.phase.packed_offset + job.columns.first * depth;
        for (Index chunk = 0; chunk < chunks; ++chunk) {
            const IndexRange part = get_subrange(depth, chunk, chunks);
            if (needs_gather) {
                context_.simd.copy.gather_patches(matrix.get_patches(args.src, job.block),
                                                  part.first, part.size(), job.patches,
                                                  pad_stride(part.size()));
            }
            context_.gemm.multiply_matrices(
                {.rows = job.rows.size(),
                 .columns = round_up(job.columns.size(), context_.gemm.lanes),
                 .depth = part.size(),
                 .a = needs_gather ? job.patches : args.src + job.rows.first * depth,
                 .a_row_stride = needs_gather ? pad_stride(part.size()) : depth,
                 .a_depth_stride = 1,
                 .b = weights + part.first * width,
                 .b_depth_stride = width,
                 .b_panel_stride = depth * width,
                 .c = results,
                 .c_row_stride = stride,
                 .accumulate = accumulate || chunk > 0,
                 .prefetch = {split_prefetch_range(get_next_pixels(args, job), chunk, chunks)}});
        }
    }

    // The input of the next block, if it is contiguous.
    static PrefetchRange get_next_pixels(const ConvolutionArguments& args, const Job& job) {
        const Im2colMatrix& matrix = job.phase.matrix;
        if (!matrix.is_input()) return {};
        const Index rows = std::min(job.rows.size(), matrix.get_row_count() - job.rows.end);
        return {args.src + job.rows.end * matrix.get_column_count(),
                rows * matrix.get_column_count()};
    }

    CpuContext context_;
    ConvolutionDescriptor desc_;
    WeightPacker packer_;
    std::vector<Phase> phases_;
    std::vector<RowGroup> groups_;
    Index packed_floats_ = 0, block_columns_ = 0;
    ScratchpadLayout::Slot<float> patches_, results_;
    PartialSums sums_;
};

}  // namespace

std::unique_ptr<ConvolutionPrimitive> make_im2col_convolution(const CpuContext& context,
                                                              const ConvolutionDescriptor& desc) {
    return std::make_unique<Im2colConvolution>(context, desc);
}

}  // namespace rung::cpu
