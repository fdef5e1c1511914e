// A float vector of the width of the ISA named by RUNG_TARGET. Arithmetic, comparisons and ?: apply
// to it as to a float, so one generic lambda handles both the full vectors of an array and the
// scalar remainder.
#pragma once

#include "engine/backends/cpu/simd/kernels.h"

// Fully unrolled loops let the compiler keep small arrays in registers.
#define RUNG_UNROLL _Pragma("GCC unroll 24")

namespace rung::cpu::RUNG_TARGET {

#if defined(__AVX512F__)
constexpr int lanes = 16, registers = 32;
#elif defined(__AVX2__)
constexpr int lanes = 8, registers = 16;
#elif defined(__aarch64__)
constexpr int lanes = 4, registers = 32;
#else
constexpr int lanes = 4, registers = 16;
#endif

constexpr Index line_floats = 16;  // per cache line

using Vector = float __attribute__((vector_size(lanes * sizeof(float))));

template <class T = Vector>
T load_vector(const float* src) {
    T value;
    __builtin_memcpy(&value, src, sizeof value);
    return value;
}

template <class T>
void store_vector(float* dst, T value) {
    __builtin_memcpy(dst, &value, sizeof value);
}

// Calls body(i, zero) over [0, count). `zero` is a Vector while a full one remains, then a float.
template <class Body>
[[gnu::always_inline]] inline void for_each_vector(Index count, Body body) {
    Index i = 0;
    for (; i + lanes <= count; i += lanes) body(i, Vector{});
    for (; i < count; ++i) body(i, 0.0F);
}

// Propagates NaN.
template <class T>
T relu(T x) {
    return x < T{} ? T{} : x;
}

// The forward and backward passes must round this identically, or their ReLU masks would differ.
template <class T>
T normalize_value(const NormParameters& norm, Index channel, T x) {
    const T scale =
        load_vector<T>(norm.gamma + channel) * load_vector<T>(norm.inverse_stddev + channel);
    return (x - load_vector<T>(norm.mean + channel)) * scale + load_vector<T>(norm.beta + channel);
}

inline Index get_min(Index a, Index b) { return a < b ? a : b; }
inline Index get_max(Index a, Index b) { return a > b ? a : b; }
inline Index ceil_div(Index total, Index parts) { return (total + parts - 1) / parts; }

extern const GemmKernels gemm_kernels, sparse_gemm_kernels;
extern const WinogradKernels winograd_kernels[];
extern const CopyKernels copy_kernels;
extern const NormKernels norm_kernels;
extern const PoolingKernels pooling_kernels;
SampleRowFunction sample_row;
UpdateWeightsFunction update_weights;

}  // namespace rung::cpu::RUNG_TARGET
