// State that the CUDA kernels share: the GPU's streams and memory, and status checks.
#pragma once

#include <cuda_runtime_api.h>

#include <array>

#include "engine/backends/cuda/cuda_backend.h"

namespace rung::cuda {

// The backward pass does not depend on weight gradients or updates, so their streams use the GPU
// capacity that the critical path leaves idle.
enum StreamIndex : int {
    critical_stream,
    weight_gradient_stream,
    update_stream,
    collective_stream,
    stream_count
};

void check_status(cudaError_t status, const char* action);

// A unique_ptr for a handle of an NVIDIA library, which `destroy` releases.
template <auto destroy>
struct HandleDeleter {
    void operator()(auto handle) const { destroy(handle); }
};
template <class Handle, auto destroy>
using UniqueHandle = std::unique_ptr<std::remove_pointer_t<Handle>, HandleDeleter<destroy>>;

class Device {
public:
    explicit Device(const CudaOptions& options);

    const cudaDeviceProp& get_properties() const { return properties_; }
    bool is_tf32_enabled() const { return tf32_; }
    cudaStream_t get_stream(int index) const { return streams_[index].get(); }

    // The stream for kernel launches. The caller of a kernel selects its stream first.
    cudaStream_t get_stream() const { return get_stream(stream_index_); }
    int get_stream_index() const { return stream_index_; }
    void select_stream(int index) { stream_index_ = index; }

    Buffer allocate_buffer(Index bytes) const;
    Buffer allocate_zeros(Index bytes) const;
    // Enqueues the copy in the selected stream.
    void copy_async(void* to, const void* from, Index bytes) const;
    // Makes this the calling thread's current device.
    void set_current_device() const;

private:
    int index_ = 0;
    bool tf32_;
    cudaDeviceProp properties_{};
    std::array<UniqueHandle<cudaStream_t, cudaStreamDestroy>, stream_count> streams_;
    int stream_index_ = critical_stream;
};

}  // namespace rung::cuda
