// The reference formulas that the CUDA backend uses, by op and dtype, with one thread per index.
#include "engine/backends/cuda/kernels.h"
#include "engine/backends/cuda/launch.cuh"
#include "engine/backends/reference/all_kernels.h"

namespace rung::cuda {

void register_reference_kernels(KernelRegistry& registry, Device& device) {
    const KernelInfo info{"reference", "cuda", /*is_reference=*/true};
    const DeviceLoop loop{device};
    // Heads, losses and casts.
    reference::register_kernels<Unary, UnaryGradient, Binary, BinaryGradient, Dropout, Sum,
                                LogSumExp, CumSum, Broadcast, Slice, IndexSelect>(
        registry, all_dtypes, info, loop);
    // Small convolutions for which cuDNN has no engine, and pooling that is not fused or global.
    reference::register_kernels<Convolution, ConvolutionInputGradient, ConvolutionWeightGradient,
                                MaxPool, MaxPoolGradient, AveragePool, AveragePoolGradient,
                                BatchNormStatistics>(registry, floating_dtypes, info, loop);
    reference::register_kernels<MatMul, SampleImages, ChannelSums, BatchNormApply,
                                BatchNormGradientSums, BatchNormInputGradient, OptimizerStep>(
        registry, {DType::f64}, info, loop);
}

}  // namespace rung::cuda
