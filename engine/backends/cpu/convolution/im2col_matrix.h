// A convolution as a GEMM (im2col): each output pixel has a row that holds its input patch. The
// matrix is never materialized; kernels gather one block of it at a time, in cache.
#pragma once

#include "engine/backends/cpu/convolution/convolution.h"

namespace rung::cpu {

// Along one axis, output `dst_first + i * dst_stride` reads input `src_first + i * src_stride + t`
// at kernel offset `kernel_first + t * kernel_stride`, for i < count and t < kernel_size.
struct Im2colAxis {
    Index count;
    Index dst_first, dst_stride;
    Index src_first, src_stride;
    Index kernel_size, kernel_first, kernel_stride;
};

class Im2colMatrix {
public:
    static constexpr Index max_block_rows = 192;

    // Consecutive rows, with the patch origin and the destination offset of each.
    struct Block {
        Index row_count;
        PatchOrigin origins[max_block_rows];
        Index dst_offsets[max_block_rows];
    };

    Im2colMatrix(const ConvolutionDescriptor& desc, const Im2colAxis& y, const Im2colAxis& x)
        : desc_(desc), y_(y), x_(x) {}

    Index get_row_count() const { return desc_.window.batch * y_.count * x_.count; }
    Index get_patch_area() const { return y_.kernel_size * x_.kernel_size; }
    Index get_column_count() const { return get_patch_area() * desc_.src.channels; }
    // Maps an index within the patch to ky * kernel_width + kx.
    Index get_kernel_offset(Index patch_index) const;

    // True if the matrix equals the input, as for a 1x1 kernel with stride 1 and no padding.
    bool is_input() const;
    // True if consecutive rows produce consecutive pixels.
    bool is_output_contiguous() const { return y_.dst_stride == 1; }

    void locate_rows(IndexRange rows, Block& block) const;
    Patches get_patches(const float* images, const Block& block) const;

private:
    ConvolutionDescriptor desc_;
    Im2colAxis y_, x_;
};

// One matrix for the forward pass. The input gradient has one per phase of the stride, since each
// phase uses different kernel offsets. Offsets that read only padding are omitted.
std::vector<Im2colMatrix> make_im2col_matrices(const ConvolutionDescriptor& desc);

}  // namespace rung::cpu
