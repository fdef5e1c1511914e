// The weight gradient of a 1x1, stride-1 layer whose input is about half zeros. The sparse GEMM
// skips the zeros of its left operand, so this computes the transpose:
//
//     dweights' [in, out] = x' [in, pixels] * dy [pixels, out]
//
// Blocks of the result and slices of the pixels are distributed across threads, as in
// im2col_weight_gradient.cpp. Both partitions depend on the shape alone.
#include "engine/backends/cpu/convolution/gemm_stages.h"

namespace rung::cpu {
namespace {

constexpr Index chunk_pixels = 128;
constexpr Index block_inputs = max_sparse_rows, block_outputs = 512;
constexpr Index target_item_count = 8;

class SparseWeightGradient : public ScratchpadRequirements {
public:
    SparseWeightGradient(const CpuContext& context, const Window& window)
        : context_(context),
          pixels_{0, count_input_pixels(window)},
          inputs_{0, window.in_channels},
          outputs_{0, window.out_channels},
          column_parts_(ceil_div(outputs_.size(), block_outputs)),
          blocks_(ceil_div(inputs_.size(), block_inputs) * column_parts_),
          slices_(std::clamp<Index>(pixels_.size() / (4 * chunk_pixels), 1,
                                    ceil_div(target_item_count, blocks_))),
          stride_(pad_stride(outputs_.size())),
          slice_stride_(inputs_.size() * stride_) {
        x_ = thread_layout.reserve_array(block_inputs * pad_stride(chunk_pixels));
        dy_ = thread_layout.reserve_array(chunk_pixels * block_outputs);
        partials_ = layout.reserve_array(slices_ * slice_stride_);
    }

    void operator()(const WeightGradientArguments& args) const {
        float* partials = partials_.get_pointer(args.scratchpad);
        context_.parallel_for(slices_ * blocks_, [&](Index item, int worker) {
            const Index slice = item / blocks_, block = item % blocks_;
            multiply_block(args, pixels_.get_subrange(slice, slices_),
                           inputs_.get_block(block / column_parts_, block_inputs),
                           outputs_.get_block(block % column_parts_, block_outputs),
                           partials + slice * slice_stride_, args.buffers[worker]);
        });
        context_.parallel_for(blocks_, [&](Index block, int) {
            merge_slices(partials, inputs_.get_block(block / column_parts_, block_inputs),
                         outputs_.get_block(block % column_parts_, block_outputs), args.dweights);
        });
    }

private:
    void multiply_block(const WeightGradientArguments& args, IndexRange pixels, IndexRange inputs,
                        IndexRange outputs, float* result, std::byte* buffer) const {
        const CopyKernels& copy = context_.simd.copy;
        const Index in_channels = inputs_.size(), out_channels = outputs_.size();
        const Index width = context_.gemm.panel_width, x_stride = pad_stride(chunk_pixels);
        float *x_copy = x_.get_pointer(buffer), *dy_copy = dy_.get_pointer(buffer);
        for (Index chunk = 0; chunk * chunk_pixels < pixels.size(); ++chunk) {
            const IndexRange rows = pixels.get_block(chunk, chunk_pixels);
            const float* x = args.x + rows.first * in_channels + inputs.first;
            const float* dy = args.dy + rows.first * out_channels + outputs.first;
            copy.transpose_matrix(x, in_channels, x_copy, x_stride, rows.size(), inputs.size());
            for (Index column = 0; column < outputs.size(); column += width) {
                copy.copy_matrix(dy + column, out_channels, dy_copy + column * rows.size(), width,
                                 rows.size(), width);
            }
            const bool has_next = rows.end < pixels_.end;
            context_.gemm.multiply_matrices(
                {.rows = inputs.size(),
                 .columns = outputs.size(),
                 .depth = rows.size(),
                 .a = x_copy,
                 .a_row_stride = x_stride,
                 .a_depth_stride = 1,
                 .b = dy_copy,
                 .b_depth_stride = width,
                 .b_panel_stride = rows.size() * width,
                 .c = result + inputs.first * stride_ + outputs.first,
                 .c_row_stride = stride_,
                 .accumulate = chunk > 0,
                 .next_a = {has_next ? x + rows.size() * in_channels : nullptr, in_channels},
                 .next_b = {has_next ? dy + rows.size() * out_channels : nullptr, out_channels}});
        }
    }

    void merge_slices(float* partials, IndexRange inputs, IndexRange outputs,
                      float* dweights) const {
        const CopyKernels& copy = context_.simd.copy;
        float* block = partials + inputs.first * stride_ + outputs.first;
        for (Index row = 0; row < inputs.size() && slices_ > 1; ++row) {
            copy.sum_arrays(block + row * stride_, slice_stride_, slices_, block + row * stride_,
                            outputs.size());
        }
        for (Index column = 0; column < outputs.size(); column += cache_line_floats) {
            float* dst = dweights + (outputs.first + column) * inputs_.size() + inputs.first;
            copy.transpose_matrix(block + column, stride_, dst, inputs_.size(), inputs.size(),
                                  cache_line_floats);
        }
    }

    CpuContext context_;
    IndexRange pixels_, inputs_, outputs_;
    Index column_parts_, blocks_, slices_;
    Index stride_, slice_stride_;  // between the rows of a slice's result, and between slices
    ScratchpadLayout::Slot<float> x_, dy_, partials_;
};

}  // namespace

Kernel make_sparse_weight_gradient(const CpuContext& context, const Window& window) {
    return make_gradient_kernel(context, SparseWeightGradient(context.with_sparse_gemm(), window));
}

}  // namespace rung::cpu
