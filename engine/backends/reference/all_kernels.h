// Registers the reference formulas of all arithmetic ops, over any backend's loop.
#pragma once

#include "engine/backends/reference/tensor_kernels.h"
#include "engine/backends/reference/training_kernels.h"
#include "engine/backends/reference/window_kernels.h"

namespace rung::reference {

template <class... Ops, class Loop>
void register_kernels(KernelRegistry& registry, DTypeList dtypes, const KernelInfo& info,
                      const Loop& loop) {
    const auto create_kernel = [loop](const auto& op, const Node& node) {
        return make_kernel(op, node, loop);
    };
    (registry.register_kernel<Ops>(dtypes, info, create_kernel), ...);
}

template <class Loop>
void register_all_kernels(KernelRegistry& registry, const KernelInfo& info, const Loop& loop) {
    register_kernels<Unary, UnaryGradient, Binary, BinaryGradient, Dropout, Sum, LogSumExp, CumSum,
                     Broadcast, Slice, IndexSelect, MatMul, Convolution, ConvolutionInputGradient,
                     ConvolutionWeightGradient, MaxPool, MaxPoolGradient, AveragePool,
                     AveragePoolGradient, SampleImages, ChannelSums, BatchNormStatistics,
                     BatchNormApply, BatchNormGradientSums, BatchNormInputGradient, OptimizerStep>(
        registry, all_dtypes, info, loop);
}

}  // namespace rung::reference
