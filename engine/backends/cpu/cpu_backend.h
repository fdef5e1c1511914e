// The optimized CPU backend. It runs f32 networks on multithreaded SIMD kernels, with bit-identical
// results at any thread count. cpu_backend.cpp lists the reference kernels that it also uses.
#pragma once

#include "engine/backends/cpu/runtime/cpu_options.h"
#include "engine/graph/backend.h"

namespace rung {

// Throws an `unsupported` error for GemmProvider::openblas in a build without OpenBLAS.
std::unique_ptr<Backend> make_cpu_backend(const CpuOptions& options = {});

// bf16 graphs run on the reference kernels.
constexpr bool cpu_has_fast_bf16 = false;

// The throughput of all threads: f32 arithmetic, and reads plus writes of main memory.
struct CpuPeak {
    double flops_per_second = 0;
    double bytes_per_second = 0;
};

// Takes a few tenths of a second, and allocates 256 MiB.
CpuPeak measure_cpu_peak(const CpuOptions& options = {});

}  // namespace rung
