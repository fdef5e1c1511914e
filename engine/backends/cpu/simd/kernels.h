// The innermost loops of the CPU backend. The sources of this directory are compiled once per ISA,
// into a namespace of that name, and called through these function tables.
//
// They take raw pointers, run on one thread, and call no inline function from outside the
// directory: the linker keeps one copy of it, which may use an ISA that this CPU lacks. All strides
// and offsets are in floats.
#pragma once

#include "engine/core/dtype.h"

namespace rung {
struct ImageSampling;
struct OptimizerHyperparameters;
struct Window;
}  // namespace rung

namespace rung::cpu {

// Whole cache lines to prefetch.
struct PrefetchRange {
    const float* data;
    Index count;
};

constexpr int max_prefetch_ranges = 3;

// The rows of one operand that the next GEMM reads; same extent as the current operand.
struct PrefetchRows {
    const float* data;
    Index stride;
};

// c = a b, or c += a b. The columns of b are grouped in panels of GemmKernels::panel_width.
struct GemmArguments {
    Index rows, columns, depth;  // `columns` is a multiple of GemmKernels::lanes
    const float* a;
    Index a_row_stride, a_depth_stride;  // the first is 1, unless the second is and b is packed
    const float* b;
    Index b_depth_stride, b_panel_stride;
    float* c;
    Index c_row_stride;
    bool accumulate;
    // Prefetched during the GEMM. `next_a` and `next_b` are for weight gradients.
    PrefetchRange prefetch[max_prefetch_ranges];
    PrefetchRows next_a, next_b;
};

// The sparse GEMM requires a row-major a of at most this size, and whole panels of packed weights.
constexpr Index max_sparse_rows = 256, max_sparse_depth = 512;

struct GemmKernels {
    Index lanes, panel_width;
    void (*multiply_matrices)(const GemmArguments& gemm);
    // Executes only multiply-adds, to measure peak throughput, and returns their count.
    double (*run_fma_loop)(Index iterations);
};

// A range of channels of `count` pixels, which are at data + offsets[i].
struct Pixels {
    float* data;
    const Index* offsets;
    Index count, channels;
};

// y = relu(y * scale + shift + residual), where each term is optional. The pointers start at the
// first channel of the Pixels, and `residual` is indexed by the same offsets.
struct Epilogue {
    const float *scale, *shift, *residual;
    bool relu;
};

// dst = M src M', for each of `count` channels, a multiple of 16. Both are row-major square grids
// of pointers. A null pointer reads as zeros in src, and is not written in dst.
using GridTransform = void (*)(const float* const* src, float* const* dst, Index count);

// The transforms of one scheme of winograd_schemes.h.
struct WinogradKernels {
    GridTransform transform_input, transform_weights, transform_output;
    // `transform_output`, followed by an epilogue whose residual has the layout of `images`.
    void (*transform_output_with_epilogue)(const float* const* src, float* const* dst, Index count,
                                           const Epilogue& epilogue, const float* images);
    GridTransform transform_output_gradient, transform_weight_gradient;
};

// The top left corner of a patch, which may be in the padding, and its offset in the image batch.
struct PatchOrigin {
    Index offset;
    int y, x;
};

// The im2col matrix: a row of [height, width, channels] per origin.
struct Patches {
    const float* images;
    Index image_height, image_width, channels;
    Index height, width;
    const PatchOrigin* origins;
    Index count;
};

struct CopyKernels {
    void (*copy_matrix)(const float* src, Index src_stride, float* dst, Index dst_stride,
                        Index rows, Index columns);
    // `rows` and `columns` are the dimensions of src.
    void (*transpose_matrix)(const float* src, Index src_stride, float* dst, Index dst_stride,
                             Index rows, Index columns);
    // dst = the sum, in order, of `part_count` arrays that are `src_stride` apart.
    void (*sum_arrays)(const float* src, Index src_stride, Index part_count, float* dst,
                       Index count);
    void (*gather_patches)(const Patches& patches, Index first_column, Index columns, float* dst,
                           Index dst_stride);
    // Reads one row of src per pixel, or the pixel itself if src is null.
    void (*apply_epilogue)(const float* src, Index src_stride, const Epilogue& epilogue,
                           const Pixels& pixels);
};

// gamma * (x - mean) * inverse_stddev + beta, with an optional ReLU.
struct NormParameters {
    const float *mean, *inverse_stddev, *gamma, *beta;
    Index channels;
    bool relu;
};

// The batch means of g and of g * x_hat, where g is the masked_dy of ops/batch_norm.h.
struct BatchNormGradientMeans {
    const float *mean_g, *mean_g_x_hat;
};

// The add_* functions accumulate into their outputs.
struct NormKernels {
    void (*add_channel_sums)(const Pixels& pixels, double* sums, double* squares);
    void (*normalize_rows)(const NormParameters& norm, const float* x, const float* residual,
                           float* y, Index rows);
    void (*add_gradient_sums)(const NormParameters& norm, const float* x, const float* dy,
                              const float* y, float* g, Index rows, double* sums);
    void (*compute_input_gradient)(const NormParameters& norm, const BatchNormGradientMeans& means,
                                   const float* x, const float* dy, float* dx, Index rows);
};

// Each writes one row of pixels; `row` is an index over the whole batch. A non-null `norm` and its
// ReLU are applied before pooling. `selected_x` receives the x of each maximum; it and `indices`
// may be null.
struct PoolingKernels {
    void (*max_pool)(const Window& window, Index row, const NormParameters* norm, const float* x,
                     float* y, std::uint8_t* indices, float* selected_x);
    void (*max_pool_gradient)(const Window& window, Index row, const float* dy,
                              const std::uint8_t* indices, float* dx_row);
};

// One source image of ops/sample_images.h, with its transform.
struct SourceImage {
    const void* pixels;
    DType dtype;
    Index height, width, channels;
    const float* transform;
};

using SampleRowFunction = void(const ImageSampling& sampling, const SourceImage& source, Index y,
                               float* row);

// `second_moment` is null for SGD, and `scale` is null without gradient clipping.
using UpdateWeightsFunction = void(const OptimizerHyperparameters& options, const double* scalars,
                                   const double* scale, const float* gradient, float* weights,
                                   float* first_moment, float* second_moment, Index count);

struct SimdKernels {
    const GemmKernels &gemm, &sparse_gemm;
    const WinogradKernels* winograd;  // indexed by WinogradScheme
    const CopyKernels& copy;
    const NormKernels& norm;
    const PoolingKernels& pooling;
    SampleRowFunction* sample_row;
    UpdateWeightsFunction* update_weights;
};

namespace baseline {
extern const SimdKernels kernels;
}
namespace avx2 {
extern const SimdKernels kernels;
}
namespace avx512 {
extern const SimdKernels kernels;
}

}  // namespace rung::cpu
