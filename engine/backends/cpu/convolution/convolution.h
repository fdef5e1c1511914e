// CPU convolutions. The forward pass and the input gradient use one primitive, which maps a source
// image and packed weights to a destination image. The weight gradient instead reduces over all
// pixels. Each uses im2col or Winograd's algorithm, selected by shape alone.
#pragma once

#include <optional>

#include "engine/backends/cpu/runtime/thread_scratchpad.h"
#include "engine/backends/cpu/simd/winograd_schemes.h"
#include "engine/ops/convolution.h"

namespace rung::cpu {

enum class Direction { forward, input_gradient };

struct ImageSize {
    Index height, width, channels;

    Index get_offset(Index image, Index y, Index x) const {
        return ((image * height + y) * width + x) * channels;
    }
};

// The shape of a convolution in one direction.
struct ConvolutionDescriptor {
    ConvolutionDescriptor(const Window& window, Direction direction);

    Window window;
    bool is_forward;
    ImageSize src, dst;
    // The leading channels of src that can be nonzero.
    Index used_channels;
    // True in inference; training packs the weights in every step.
    bool is_packed_once = false;
    // True if the layer's input is about half zeros, and the sparse GEMM is faster.
    bool is_sparse = false;
};

struct ConvolutionArguments {
    const float* src;
    const float* packed_weights;
    Epilogue epilogue;
    float* dst;    // may alias epilogue.residual
    double* sums;  // receives the ChannelSums of dst; may be null
    std::byte* scratchpad;
    const ThreadScratchpad& buffers;
};

struct WeightGradientArguments {
    float *x, *dy, *dweights;
    std::byte* scratchpad;
    const ThreadScratchpad& buffers;
};

class ConvolutionPrimitive : public ScratchpadRequirements {
public:
    virtual ~ConvolutionPrimitive() = default;

    virtual Index get_packed_size() const = 0;
    virtual void pack_weights(const float* weights, float* packed) const = 0;
    virtual void run_convolution(const ConvolutionArguments& args) const = 0;
};

// The kernel has the operands of ConvolutionWeightGradient.
Kernel make_weight_gradient_kernel(const CpuContext& context, const ConvolutionDescriptor& desc);
std::unique_ptr<ConvolutionPrimitive> make_convolution(const CpuContext& context,
                                                       const ConvolutionDescriptor& desc);

// Both assume that about half of the layer's input is zeros.
bool is_sparse_convolution_faster(const CpuContext& context, const Window& window);
bool is_sparse_weight_gradient_faster(const CpuContext& context, const Window& window);

inline Index count_input_pixels(const Window& w) { return w.batch * w.in_height * w.in_width; }
inline Index get_kernel_area(const Window& w) { return w.kernel_height * w.kernel_width; }

// The name that profiles show.
std::string get_algorithm_name(const ConvolutionDescriptor& desc);

std::unique_ptr<ConvolutionPrimitive> make_im2col_convolution(const CpuContext& context,
                                                              const ConvolutionDescriptor& desc);
std::unique_ptr<ConvolutionPrimitive> make_winograd_convolution(const CpuContext& context,
                                                                const ConvolutionDescriptor& desc,
                                                                WinogradScheme scheme);
Kernel make_im2col_weight_gradient(const CpuContext& context, const Window& window);
Kernel make_sparse_weight_gradient(const CpuContext& context, const Window& window);
Kernel make_winograd_weight_gradient(const CpuContext& context, const Window& window,
                                     WinogradScheme scheme);

}  // namespace rung::cpu
