#include "engine/backends/cpu/simd/vector.h"

namespace rung::cpu::RUNG_TARGET {

const SimdKernels kernels = {gemm_kernels, sparse_gemm_kernels, winograd_kernels, copy_kernels,
                             norm_kernels, pooling_kernels,     sample_row,       update_weights};

}  // namespace rung::cpu::RUNG_TARGET
