#include "engine/backends/cuda/device.h"

#include "engine/core/error.h"

namespace rung::cuda {

void check_status(cudaError_t status, const char* action) {
    if (status == cudaSuccess) return;
    cudaGetLastError();  // clears the error, so that a later check does not report it
    if (status == cudaErrorMemoryAllocation) {
        throw make_memory_error("the GPU ran out of memory while {}", action)
            .with_hint(
                "Use a smaller batch or image size, or bf16. Check nvidia-smi for other "
                "processes.");
    }
    throw make_internal_error("CUDA failed while {}: {}", action, cudaGetErrorString(status));
}

Device::Device(const CudaOptions& options) : tf32_(options.tf32) {
    int count = 0;
    if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) {
        throw make_unsupported_error("no usable GPU: {}", cudaGetErrorString(status))
            .with_hint(
                "The device cuda needs an NVIDIA GPU that nvidia-smi lists, with a driver for CUDA "
                "{} or later. Otherwise use the device cpu.",
                CUDART_VERSION / 1000);
    }
    index_ = options.device % count;
    set_current_device();
    check_status(cudaGetDeviceProperties(&properties_, index_), "querying device properties");
    int low = 0, high = 0;
    check_status(cudaDeviceGetStreamPriorityRange(&low, &high), "querying stream priorities");
    for (int index = 0; index < stream_count; ++index) {
        const int priority = index == critical_stream || index == collective_stream ? high : low;
        cudaStream_t stream = nullptr;
        check_status(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, priority),
                     "creating a stream");
        streams_[index].reset(stream);
    }
}

void Device::set_current_device() const {
    check_status(cudaSetDevice(index_), "setting the device");
}

Buffer Device::allocate_buffer(Index bytes) const {
    set_current_device();
    void* block = nullptr;
    check_status(cudaMalloc(&block, std::max<Index>(bytes, 1)),
                 format_text("allocating {} MiB", ceil_div(bytes, 1 << 20)).c_str());
    return {static_cast<std::byte*>(block), cudaFree};
}

Buffer Device::allocate_zeros(Index bytes) const {
    Buffer buffer = allocate_buffer(bytes);
    check_status(cudaMemsetAsync(buffer.get(), 0, bytes, get_stream(critical_stream)),
                 "clearing memory");
    return buffer;
}

void Device::copy_async(void* to, const void* from, Index bytes) const {
    check_status(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, get_stream()), "copying");
}

}  // namespace rung::cuda
