// Registration and launching of the CUDA kernels.
#pragma once

#include "engine/backends/cuda/device.h"

namespace rung::cuda {

// Registers `factory` for bf16 and f32 nodes of each op.
template <class... Ops>
void register_kernels(KernelRegistry& registry, const char* name, const auto& factory) {
    (registry.register_kernel<Ops>({DType::bf16, DType::f32}, {name, "cuda"}, factory), ...);
}

// Each function registers one kernel family. Later entries take precedence over earlier ones.
void register_reference_kernels(KernelRegistry& registry, Device& device);
void register_transfer_kernels(KernelRegistry& registry, Device& device);
void register_convolution_kernels(KernelRegistry& registry, Device& device);
void register_matmul_kernels(KernelRegistry& registry, Device& device);
void register_norm_kernels(KernelRegistry& registry, Device& device);
void register_pooling_kernels(KernelRegistry& registry, Device& device);
void register_image_kernels(KernelRegistry& registry, Device& device);
void register_weight_kernels(KernelRegistry& registry, Device& device);
void register_collective_kernels(KernelRegistry& registry, Device& device);

// The returned function blocks until the kernels are complete.
std::function<void()> capture_graph(Device& device, const std::vector<BoundKernel>& kernels);
// Runs the kernels sequentially, and returns the GPU time of each in seconds.
std::vector<double> time_kernels(Device& device, const std::vector<BoundKernel>& kernels);

}  // namespace rung::cuda
