// Copies within the GPU, and to and from pinned host memory.
#include "engine/backends/cuda/kernels.h"
#include "engine/backends/cuda/launch.cuh"
#include "engine/ops/collective.h"
#include "engine/ops/layout.h"

namespace rung::cuda {
namespace {

// Up to this size, a kernel finishes before a copy engine would start.
constexpr Index small_copy_bytes = 64 << 10;

Kernel create_copy_kernel(Device& device, Index bytes) {
    Kernel kernel =
        DeviceLoop{device}(bytes / 4, [] __device__(const KernelArguments& args, Index i) {
            args[Copy::y].get_pointer<std::int32_t>()[i] =
                args[Copy::x].get_pointer<std::int32_t>()[i];
        });
    const bool is_small = bytes <= small_copy_bytes && bytes % 4 == 0;
    kernel.run = [&device, bytes, is_small, copy_words = kernel.run](const KernelArguments& args) {
        if (args[Copy::y].data == args[Copy::x].data) return;
        if (is_small) return copy_words(args);
        device.copy_async(args[Copy::y].data, args[Copy::x].data, bytes);
    };
    kernel.in_place_input = Copy::x;
    return kernel;
}

}  // namespace

void register_transfer_kernels(KernelRegistry& registry, Device& device) {
    const auto create_copy = [&device](const Op& /*op*/, const Node& node) {
        return create_copy_kernel(device, node[Copy::y].get_type().get_byte_count());
    };
    const KernelInfo info{"copy", "cuda"};
    registry.register_kernel<Copy>(all_dtypes, info, create_copy);
    registry.register_kernel<Reshape>(all_dtypes, info, create_copy);
    const auto create_wait = [create_copy](const AllReduce& op, const Node& node) {
        if (op.phase != AllReduce::Phase::wait) return Kernel();
        Kernel kernel = create_copy(op, node);
        kernel.stream_index = update_stream;
        return kernel;
    };
    registry.register_kernel<AllReduce>(all_dtypes, info, create_wait);
    const auto create_memset = [&device](const Zero& /*op*/, const Node& node) -> Kernel {
        std::vector<Index> bytes;
        for (const Value output : node.outputs) bytes.push_back(output.get_type().get_byte_count());
        return {[&device, bytes](const KernelArguments& args) {
            for (std::size_t i = 0; i < bytes.size(); ++i) {
                void* output = args.outputs[i].data;
                check_status(cudaMemsetAsync(output, 0, bytes[i], device.get_stream()), "clearing");
            }
        }};
    };
    registry.register_kernel<Zero>(all_dtypes, {"memset", "cuda"}, create_memset);
}

}  // namespace rung::cuda
