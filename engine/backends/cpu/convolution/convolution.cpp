// Selects the algorithm of each convolution. Costs are in multiply-adds per pair of input and
// output channels. The selection uses no timing, so it is the same in every run.
#include "engine/backends/cpu/convolution/convolution.h"

#include "engine/backends/cpu/convolution/im2col_matrix.h"
#include "engine/backends/cpu/convolution/tiling.h"

namespace rung::cpu {
namespace {

// The cost of transforming one value, and of loading one packed weight, or also packing it.
constexpr double transform_cost = 8;
double get_weight_cost(const ConvolutionDescriptor& desc) { return desc.is_packed_once ? 8 : 24; }

double estimate_im2col_cost(const ConvolutionDescriptor& desc) {
    double cost = 0;
    for (const Im2colMatrix& matrix : make_im2col_matrices(desc)) {
        cost += static_cast<double>(matrix.get_patch_area()) *
                (matrix.get_row_count() + get_weight_cost(desc));
    }
    return cost;
}

double estimate_winograd_cost(const ConvolutionDescriptor& desc, WinogradScheme scheme) {
    const Tiling tiling(desc, scheme);
    const double transforms =
        transform_cost / desc.src.channels + transform_cost / desc.dst.channels;
    return tiling.count_live_points() * (1 + transforms) +
           tiling.get_plane_count() * get_weight_cost(desc);
}

std::vector<WinogradScheme> find_applicable_schemes(const ConvolutionDescriptor& desc) {
    using enum WinogradScheme;
    const Window& window = desc.window;
    const bool is_aligned =
        window.in_channels % cache_line_floats == 0 && window.out_channels % cache_line_floats == 0;
    if (window.kernel_height != window.kernel_width || !is_aligned) return {};
    if (window.kernel_height == 4 && window.stride == 1 && desc.is_forward) return {f4x4};
    if (window.kernel_height != 3) return {};
    if (window.stride == 1) return {f2x3, f4x3, f5x3, f6x3};
    if (window.stride != 2 || window.padding != 1) return {};
    return {desc.is_forward ? strided : strided_gradient};
}

// The scheme of lowest estimated cost, or nullopt if im2col costs less.
std::optional<WinogradScheme> select_winograd_scheme(const ConvolutionDescriptor& desc) {
    std::optional<WinogradScheme> best;
    double best_cost = estimate_im2col_cost(desc);
    for (const WinogradScheme scheme : find_applicable_schemes(desc)) {
        const double cost = estimate_winograd_cost(desc, scheme);
        // Each scheme has a larger rounding error than the previous ones, so it must save 3%.
        if (cost > 0.97 * best_cost) continue;
        best_cost = cost;
        best = scheme;
    }
    return best;
}

}  // namespace

ConvolutionDescriptor::ConvolutionDescriptor(const Window& window, Direction direction)
    : window(window),
      is_forward(direction == Direction::forward),
      src{window.in_height, window.in_width, window.in_channels},
      dst{window.out_height, window.out_width, window.out_channels} {
    if (!is_forward) std::swap(src, dst);
    used_channels = src.channels;
}

// The sparse GEMM has been benchmarked only on AVX2, where 8 vectors make a panel of 64.
bool is_sparse_convolution_faster(const CpuContext& context, const Window& window) {
    return context.instruction_set == InstructionSet::avx2 && context.is_builtin_gemm() &&
           window.kernel_height == 1 && window.kernel_width == 1 && window.stride == 1 &&
           window.padding == 0 && window.out_channels % context.simd.sparse_gemm.panel_width == 0;
}

// With fewer pixels, transposing the result costs more than sparsity saves.
bool is_sparse_weight_gradient_faster(const CpuContext& context, const Window& window) {
    return is_sparse_convolution_faster(context, window) && count_input_pixels(window) >= 384;
}

std::string get_algorithm_name(const ConvolutionDescriptor& desc) {
    if (desc.is_sparse) return "sparse";
    const auto scheme = select_winograd_scheme(desc);
    return scheme ? Tiling(desc, *scheme).get_name() : "im2col";
}

std::unique_ptr<ConvolutionPrimitive> make_convolution(const CpuContext& context,
                                                       const ConvolutionDescriptor& desc) {
    if (desc.is_sparse) return make_im2col_convolution(context.with_sparse_gemm(), desc);
    const auto scheme = select_winograd_scheme(desc);
    return scheme ? make_winograd_convolution(context, desc, *scheme)
                  : make_im2col_convolution(context, desc);
}

Kernel make_weight_gradient_kernel(const CpuContext& context, const ConvolutionDescriptor& desc) {
    if (desc.is_sparse) return make_sparse_weight_gradient(context, desc.window);
    const auto scheme = select_winograd_scheme(desc);
    return scheme ? make_winograd_weight_gradient(context, desc.window, *scheme)
                  : make_im2col_weight_gradient(context, desc.window);
}

}  // namespace rung::cpu
