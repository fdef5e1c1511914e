#include "tools/config/device.h"

#include "engine/backends/cpu/cpu_backend.h"
#include "engine/core/error.h"
#include "engine/distributed/process_group.h"
#include "models/backbones/backbone.h"

#ifdef RUNG_CUDA
#include "engine/backends/cuda/cuda_backend.h"
#endif

namespace rung {

ExecutionContext ExecutionContext::make_local_context(int local_thread_count) const {
    return {local_thread_count, nullptr,
            process_group == nullptr ? device_index : process_group->get_local_rank()};
}

std::unique_ptr<Backend> make_backend(const DeviceOptions& options,
                                      const ExecutionContext& execution) {
    if (options.device == "cpu") {
        const GemmProvider gemm_provider =
            options.blas == "openblas" ? GemmProvider::openblas : GemmProvider::automatic;
        return make_cpu_backend({execution.thread_count, gemm_provider});
    }
#ifdef RUNG_CUDA
    return make_cuda_backend({.device = execution.make_local_context(1).device_index});
#else
    throw make_unsupported_error("device is {}, but rung was built without CUDA", options.device)
        .with_hint(
            "Use device cpu, or install the CUDA toolkit and cuDNN and rebuild: "
            "cmake -B build -DRUNG_CUDA=ON && cmake --build build");
#endif
}

std::string resolve_precision(const DeviceOptions& options, const BackboneConfig& backbone) {
    const bool is_gpu = options.device == "cuda";
    const bool supports_bf16 = get_backbone_info(backbone).supports_bf16;
    if (options.precision == "auto") return is_gpu && supports_bf16 ? "bf16" : "fp32";
    if (options.precision == "bf16" && !is_gpu && !cpu_has_fast_bf16) {
        throw make_unsupported_error("precision is bf16, but the CPU backend has no bf16 kernels")
            .with_hint("Use precision fp32 or auto, or device cuda.");
    }
    if (options.precision == "bf16" && !supports_bf16) {
        throw make_unsupported_error("backbone {} does not support precision bf16; expected fp32",
                                     backbone.name)
            .with_hint("Use precision fp32 or auto.");
    }
    return options.precision;
}

DType get_activation_dtype(const DeviceOptions& options, const BackboneConfig& backbone) {
    return resolve_precision(options, backbone) == "bf16" ? DType::bf16 : DType::f32;
}

}  // namespace rung
