#include "engine/backends/cuda/cuda_backend.h"

#include "engine/backends/cuda/kernels.h"
#include "engine/backends/cuda/rewrites.h"
#include "engine/core/format.h"

namespace rung {
namespace {

using namespace cuda;

class CudaBackend : public Backend {
public:
    explicit CudaBackend(const CudaOptions& options) : device_(options) {
        for (const auto register_family :
             {register_reference_kernels, register_transfer_kernels, register_convolution_kernels,
              register_matmul_kernels, register_norm_kernels, register_pooling_kernels,
              register_image_kernels, register_weight_kernels}) {
            register_family(registry_, device_);
        }
#ifdef RUNG_NCCL
        register_collective_kernels(registry_, device_);
#endif
    }

    std::string get_description() const override {
        return format_text("{}, cuDNN{}", device_.get_properties().name,
                           device_.is_tf32_enabled() ? " with TF32" : "");
    }

    Buffer allocate_buffer(Index bytes) override { return device_.allocate_buffer(bytes); }

    Buffer allocate_staging_buffer(Index bytes) override {
        void* block = nullptr;
        check_status(cudaMallocHost(&block, std::max<Index>(bytes, 1)), "pinning host memory");
        return {static_cast<std::byte*>(block), cudaFreeHost};
    }

    void copy_bytes(void* to, const void* from, Index bytes) override {
        cudaStream_t stream = device_.get_stream(critical_stream);
        check_status(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream), "copying");
        check_status(cudaStreamSynchronize(stream), "copying");
    }

    // Reserves most GPU memory for the network, whose size is not yet known.
    std::optional<Variable> share_tensor(const Tensor& tensor) override {
        std::size_t free = 0, total = 0;
        check_status(cudaMemGetInfo(&free, &total), "querying free memory");
        if (tensor.get_byte_count() > static_cast<Index>(free / 4)) return std::nullopt;
        return create_variable(tensor);
    }

    void rewrite_schedule(NodeSchedule& schedule) override { cuda::rewrite_schedule(schedule); }
    Kernel create_kernel(const Node& node) override { return registry_.create_kernel(node); }

    std::function<void()> link_kernels(std::vector<BoundKernel> kernels) override {
        return capture_graph(device_, kernels);
    }

    std::vector<double> time_kernels(const std::vector<BoundKernel>& kernels) override {
        return cuda::time_kernels(device_, kernels);
    }

private:
    Device device_;
    KernelRegistry registry_{"cuda", "cuda"};
};

}  // namespace

std::unique_ptr<Backend> make_cuda_backend(const CudaOptions& options) {
    return std::make_unique<CudaBackend>(options);
}

}  // namespace rung
