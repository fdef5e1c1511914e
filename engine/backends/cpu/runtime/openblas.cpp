// The GEMM interface of simd/kernels.h, implemented by OpenBLAS.
#include "engine/backends/cpu/runtime/cpu_context.h"
#include "engine/core/error.h"

#ifdef RUNG_BLAS
#include <cblas.h>

#include <mutex>

bool rung::has_openblas() { return true; }

namespace rung::cpu {
namespace {

constexpr Index panel_width = 64;

void multiply_matrices(const GemmArguments& gemm) {
    const bool is_a_row_major = gemm.a_depth_stride == 1 && gemm.a_row_stride >= gemm.depth;
    // Adjacent panels form one row-major matrix.
    const bool is_b_row_major =
        gemm.b_panel_stride == panel_width && gemm.b_depth_stride >= gemm.columns;
    const Index width = is_b_row_major ? gemm.columns : panel_width;
    for (Index panel = 0; panel * width < gemm.columns; ++panel) {
        const IndexRange columns = get_block(gemm.columns, panel, width);
        cblas_sgemm(CblasRowMajor, is_a_row_major ? CblasNoTrans : CblasTrans, CblasNoTrans,
                    gemm.rows, columns.size(), gemm.depth, 1, gemm.a,
                    is_a_row_major ? gemm.a_row_stride : gemm.a_depth_stride,
                    gemm.b + panel * gemm.b_panel_stride, gemm.b_depth_stride,
                    gemm.accumulate ? 1 : 0, gemm.c + columns.first, gemm.c_row_stride);
    }
}

}  // namespace

const GemmKernels& get_openblas_gemm() {
    // Each worker calls OpenBLAS on its own items. In OpenBLAS's OpenMP build this also lowers
    // OpenMP's default thread count, which is harmless since parallel_for always passes a count.
    static std::once_flag once;
    std::call_once(once, [] { openblas_set_num_threads(1); });
    static const GemmKernels kernels = {1, panel_width, multiply_matrices, nullptr};
    return kernels;
}

std::string describe_openblas() { return std::string("OpenBLAS for ") + openblas_get_corename(); }

}  // namespace rung::cpu

#else

bool rung::has_openblas() { return false; }

const rung::cpu::GemmKernels& rung::cpu::get_openblas_gemm() {
    throw make_unsupported_error("the GEMM provider is openblas, but this build has no OpenBLAS")
        .with_hint("Use the automatic provider, or build with -DRUNG_BLAS=ON.");
}

std::string rung::cpu::describe_openblas() { return "no OpenBLAS"; }

#endif
