// The general weight gradient:
//
//     dweights [out, depth] = dy' [out, pixels] * patches [pixels, depth]
//
// Blocks of the result are distributed across threads. If there are few blocks, the pixels are also
// split into slices, by pixel count alone, and the partial results are added in order.
#include "engine/backends/cpu/convolution/gemm_stages.h"
#include "engine/backends/cpu/convolution/im2col_matrix.h"

namespace rung::cpu {
namespace {

constexpr Index block_pixels = 192;
constexpr Index max_block_size = 512;
constexpr Index target_item_count = 8;
// Rows with a larger stride would cause cache set conflicts, so they are copied.
constexpr Index max_in_place_stride = 256;

class Im2colWeightGradient : public ScratchpadRequirements {
public:
    Im2colWeightGradient(const CpuContext& context, const Window& window)
        : context_(context),
          window_(window),
          matrix_(make_im2col_matrices({window, Direction::forward}).front()) {
        patches_ =
            thread_layout.reserve_array(block_pixels * pad_stride(blocks_.get_max_columns()));
        dy_ = thread_layout.reserve_array(block_pixels * pad_stride(blocks_.get_max_rows()));
        if (!in_place_) partials_ = layout.reserve_array(slices_ * window.out_channels * stride_);
    }

    void operator()(const WeightGradientArguments& args) const {
        float* partials = in_place_ ? args.dweights : partials_.get_pointer(args.scratchpad);
        const Index block_count = blocks_.get_partition_count();
        context_.parallel_for(slices_ * block_count, [&](Index item, int worker) {
            const Index slice = item / block_count, block = item % block_count;
            multiply_block(args, get_subrange(matrix_.get_row_count(), slice, slices_),
                           blocks_.get_rows(block), blocks_.get_columns(block),
                           partials + slice * window_.out_channels * stride_, args.buffers[worker]);
        });
        if (!in_place_) add_slices(partials, args.dweights);
    }

private:
    Index count_min_blocks() const {
        const MatrixPartition partition(window_.out_channels, depth_, 1, max_block_size);
        return std::max<Index>(partition.get_partition_count(), 1);
    }

    Index count_slices() const {
        return std::clamp<Index>(matrix_.get_row_count() / (3 * block_pixels), 1,
                                 ceil_div(target_item_count, count_min_blocks()));
    }

    MatrixPartition choose_blocks() const {
        const Index items = slices_ * count_min_blocks();
        const Index work = matrix_.get_row_count() * depth_ * window_.out_channels;
        const Index parts =
            choose_partition_count(context_, items, work / min_parallel_work / items);
        return {window_.out_channels, depth_, count_min_blocks() * parts, max_block_size};
    }

    void multiply_block(const WeightGradientArguments& args, IndexRange pixels, IndexRange outputs,
                        IndexRange depth, float* result, std::byte* buffer) const {
        const CopyKernels& copy = context_.simd.copy;
        const Index out_stride = window_.out_channels, in_stride = window_.in_channels;
        const bool needs_copy = std::max(out_stride, in_stride) > max_in_place_stride;
        const bool needs_gather = needs_copy || !matrix_.is_input() || in_stride != stride_;
        float *dy_copy = dy_.get_pointer(buffer), *patches = patches_.get_pointer(buffer);
        GemmArguments gemm = {
            .rows = outputs.size(),
            .columns = round_up(depth.size(), context_.gemm.lanes),
            .a_row_stride = 1,
            .a_depth_stride = needs_copy ? pad_stride(outputs.size()) : out_stride,
            .b_depth_stride = needs_gather ? pad_stride(depth.size()) : in_stride,
            .b_panel_stride = context_.gemm.panel_width,
            .c = result + outputs.first * stride_ + depth.first,
            .c_row_stride = stride_};
        Im2colMatrix::Block block;
        const Index chunks = ceil_div(pixels.size(), block_pixels / (needs_gather ? 1 : 2));
        for (Index chunk = 0; chunk < chunks; ++chunk) {
            const IndexRange rows = pixels.get_subrange(chunk, chunks);
            const float* dy = args.dy + rows.first * out_stride + outputs.first;
            if (needs_copy) {
                copy.copy_matrix(dy, out_stride, dy_copy, gemm.a_depth_stride, rows.size(),
                                 outputs.size());
            }
            if (needs_gather) {
                matrix_.locate_rows(rows, block);
                copy.gather_patches(matrix_.get_patches(args.x, block), depth.first, depth.size(),
                                    patches, gemm.b_depth_stride);
            }
            gemm.a = needs_copy ? dy_copy : dy;
            gemm.b = needs_gather ? patches : args.x + rows.first * in_stride + depth.first;
            const bool has_next = chunk + 1 < chunks;
            gemm.next_a = {has_next ? dy + rows.size() * out_stride : nullptr, out_stride};
            const bool has_next_x = has_next && matrix_.is_input();
            gemm.next_b = {has_next_x ? args.x + rows.end * in_stride + depth.first : nullptr,
                           in_stride};
            gemm.depth = rows.size();
            gemm.accumulate = chunk > 0;
            context_.gemm.multiply_matrices(gemm);
        }
    }

    // Kernel offsets that read only padding get a zero gradient.
    void add_slices(const float* partials, float* dweights) const {
        const Index size = filter_size_, channels = window_.in_channels;
        const bool is_dense = depth_ == size;
        const Index segments = is_dense ? 1 : matrix_.get_patch_area();
        context_.parallel_for_rows(window_.out_channels, slices_ * size, [&](IndexRange outputs) {
            for (Index out = outputs.first; out < outputs.end; ++out) {
                float* row = dweights + out * size;
                if (!is_dense) std::fill_n(row, size, 0.0F);
                for (Index k = 0; k < segments; ++k) {
                    context_.simd.copy.sum_arrays(partials + out * stride_ + k * channels,
                                                  window_.out_channels * stride_, slices_,
                                                  row + matrix_.get_kernel_offset(k) * channels,
                                                  is_dense ? size : channels);
                }
            }
        });
    }

    CpuContext context_;
    Window window_;
    Im2colMatrix matrix_;
    Index depth_ = matrix_.get_column_count();
    Index filter_size_ = get_kernel_area(window_) * window_.in_channels;
    Index stride_ = round_up(depth_, context_.gemm.lanes);  // row stride of a slice's result
    Index slices_ = count_slices();
    MatrixPartition blocks_ = choose_blocks();
    bool in_place_ = slices_ == 1 && stride_ == depth_ && stride_ == filter_size_;
    ScratchpadLayout::Slot<float> patches_, dy_, partials_;
};

}  // namespace

Kernel make_im2col_weight_gradient(const CpuContext& context, const Window& window) {
    return make_gradient_kernel(context, Im2colWeightGradient(context, window));
}

}  // namespace rung::cpu
