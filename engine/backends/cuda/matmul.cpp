// GEMM through cuBLASLt, in full f32 precision. cuBLASLt is column-major, so the row-major y = a b
// is computed as y' = b' a' on the same memory.
#include "engine/ops/matmul.h"

#include <cublasLt.h>

#include "engine/backends/cuda/kernels.h"
#include "engine/core/error.h"

namespace rung::cuda {
namespace {

using Handle = UniqueHandle<cublasLtHandle_t, cublasLtDestroy>;
using Layout = UniqueHandle<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;

void check_cublas(cublasStatus_t status) {
    if (status == CUBLAS_STATUS_ALLOC_FAILED)
        check_status(cudaErrorMemoryAllocation, "running cuBLASLt");
    if (status == CUBLAS_STATUS_SUCCESS) return;
    throw make_internal_error("cuBLASLt failed: {}", cublasLtGetStatusString(status));
}

Layout create_layout(Value matrix) {
    cublasLtMatrixLayout_t layout = nullptr;
    const Shape& shape = matrix.get_shape();
    check_cublas(cublasLtMatrixLayoutCreate(&layout, CUDA_R_32F, shape[1], shape[0], shape[1]));
    return Layout(layout);
}

class GemmPlan {
public:
    GemmPlan(cublasLtHandle_t handle, const MatMul& op, const Node& node)
        : handle_(handle),
          lhs_(create_layout(node[MatMul::lhs])),
          rhs_(create_layout(node[MatMul::rhs])),
          y_(create_layout(node[MatMul::y])) {
        cublasLtMatmulDesc_t descriptor = nullptr;
        check_cublas(cublasLtMatmulDescCreate(&descriptor, CUBLAS_COMPUTE_32F, CUDA_R_32F));
        descriptor_.reset(descriptor);
        set_attribute(CUBLASLT_MATMUL_DESC_TRANSA, op.transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N);
        set_attribute(CUBLASLT_MATMUL_DESC_TRANSB, op.transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N);
        if (node[op.bias]) set_attribute(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);

        cublasLtMatmulPreference_t preference = nullptr;
        check_cublas(cublasLtMatmulPreferenceCreate(&preference));
        const std::shared_ptr<void> owner(preference, cublasLtMatmulPreferenceDestroy);
        const std::uint64_t max_workspace = 4 << 20;
        check_cublas(cublasLtMatmulPreferenceSetAttribute(preference,
                                                          CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                                          &max_workspace, sizeof max_workspace));
        int result_count = 0;
        check_cublas(cublasLtMatmulAlgoGetHeuristic(handle, descriptor, rhs_.get(), lhs_.get(),
                                                    y_.get(), y_.get(), preference, 1, &heuristic_,
                                                    &result_count));
        if (result_count == 0) check_cublas(CUBLAS_STATUS_NOT_SUPPORTED);
    }

    Index get_workspace_bytes() const { return static_cast<Index>(heuristic_.workspaceSize); }

    void run_gemm(const KernelArguments& args, cudaStream_t stream) {
        void *bias = args[MatMul::bias].data, *y = args[MatMul::y].data;
        if (bias != nullptr) set_attribute(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
        const float one = 1, zero = 0;
        check_cublas(cublasLtMatmul(handle_, descriptor_.get(), &one, args[MatMul::rhs].data,
                                    rhs_.get(), args[MatMul::lhs].data, lhs_.get(), &zero, y,
                                    y_.get(), y, y_.get(), &heuristic_.algo, args.scratchpad,
                                    heuristic_.workspaceSize, stream));
    }

private:
    void set_attribute(cublasLtMatmulDescAttributes_t name, auto value) {
        check_cublas(cublasLtMatmulDescSetAttribute(descriptor_.get(), name, &value, sizeof value));
    }

    cublasLtHandle_t handle_;
    Layout lhs_, rhs_, y_;
    UniqueHandle<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> descriptor_;
    cublasLtMatmulHeuristicResult_t heuristic_{};
};

}  // namespace

void register_matmul_kernels(KernelRegistry& registry, Device& device) {
    cublasLtHandle_t raw = nullptr;
    check_cublas(cublasLtCreate(&raw));
    const auto create_kernel = [&device, handle = std::make_shared<Handle>(raw)](
                                   const MatMul& op, const Node& node) -> Kernel {
        const auto plan = std::make_shared<GemmPlan>(handle->get(), op, node);
        return {[&device, plan](const auto& args) { plan->run_gemm(args, device.get_stream()); },
                plan->get_workspace_bytes()};
    };
    registry.register_kernel<MatMul>({DType::f32}, {"cublaslt", "cuda"}, create_kernel);
}

}  // namespace rung::cuda
