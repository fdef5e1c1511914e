// One thread per index, and 16-byte loads and stores for memory-bound kernels.
#pragma once

#include <cuda_bf16.h>

#include "engine/backends/cuda/device.h"

namespace rung::cuda {

template <class Body>
__global__ void run_indexed_body(Index count, const __grid_constant__ KernelArguments args,
                                 const __grid_constant__ Body body) {
    const Index i = Index{blockIdx.x} * blockDim.x + threadIdx.x;
    if (i < count) body(args, i);
}

// The Loop of the reference formulas: calls body(args, i) for each i in [0, count).
struct DeviceLoop {
    Device& device;

    template <class Body>
    Kernel operator()(Index count, Body body) const {
        return {[&device = device, count, body](const KernelArguments& args) {
            // Small blocks occupy more multiprocessors.
            const int threads = count > 16384 ? 256 : 64;
            run_indexed_body<<<ceil_div(count, threads), threads, 0, device.get_stream()>>>(
                count, args, body);
        }};
    }
};

using DeviceBf16 = __nv_bfloat16;

// Consecutive elements that are loaded and stored in accesses of up to 16 bytes.
template <class T, int width>
struct alignas(sizeof(T) * width < 16 ? sizeof(T) * width : 16) Pack {
    T values[width];

    __device__ float operator[](int i) const { return static_cast<float>(values[i]); }
    __device__ void set_lane(int i, float value) { values[i] = static_cast<T>(value); }

    __device__ static Pack load_pack(TypedPointer from, Index first) {
        return *reinterpret_cast<const Pack*>(from.get_pointer<T>() + first);
    }
    __device__ void store_pack(TypedPointer to, Index first) const {
        *reinterpret_cast<Pack*>(to.get_pointer<T>() + first) = *this;
    }
};

// Calls Factory<T, width>::create_kernel(arguments...) with the widest pack that divides `size`.
// Returns an empty kernel unless `dtype` is bf16 or f32.
template <template <class, int> class Factory, class... Arguments>
Kernel dispatch_pack_type(DType dtype, Index size, Arguments&&... arguments) {
    if (dtype == DType::bf16) {
        return size % 8 == 0 ? Factory<DeviceBf16, 8>::create_kernel(arguments...)
                             : Factory<DeviceBf16, 1>::create_kernel(arguments...);
    }
    if (dtype != DType::f32) return {};
    return size % 4 == 0 ? Factory<float, 4>::create_kernel(arguments...)
                         : Factory<float, 1>::create_kernel(arguments...);
}

}  // namespace rung::cuda
