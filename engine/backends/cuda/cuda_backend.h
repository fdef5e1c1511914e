// The backend for NVIDIA GPUs. cuDNN and cuBLASLt compute convolutions and GEMMs, custom kernels
// compute the memory-bound ops, and each program runs as one CUDA graph.
#pragma once

#include "engine/graph/backend.h"

namespace rung {

struct CudaOptions {
    // Taken modulo the GPU count, so a process can pass its local rank.
    int device = 0;
    // Lets f32 convolutions round their operands to 11 significant bits, to use the tensor cores.
    bool tf32 = true;
};

// Throws an `unsupported` error if the machine has no driver or no GPU.
std::unique_ptr<Backend> make_cuda_backend(const CudaOptions& options = {});

}  // namespace rung
