// All-reduce through NCCL, captured in the graph like any other kernel. All calls share one
// stream, which keeps them in the same order on each rank.
#include <nccl.h>

#include <map>

#include "engine/backends/cuda/kernels.h"
#include "engine/core/error.h"
#include "engine/ops/collective.h"

namespace rung::cuda {
namespace {

// ncclCommDestroy would wait for the other ranks, which may have failed.
using Communicator = UniqueHandle<ncclComm_t, ncclCommAbort>;

void check_nccl(ncclResult_t status) {
    if (status == ncclSuccess) return;
    const Error error = make_internal_error("NCCL failed: {}", ncclGetLastError(nullptr));
    if (status != ncclInvalidUsage) throw error;
    throw error.with_code(ErrorCode::invalid_argument).with_hint("Start at most one rank per GPU.");
}

Communicator create_communicator(ProcessGroup& group) {
    ncclUniqueId id{};
    if (group.get_rank() == 0) check_nccl(ncclGetUniqueId(&id));
    group.broadcast(&id, sizeof id);
    ncclComm_t communicator = nullptr;
    check_nccl(ncclCommInitRank(&communicator, group.get_world_size(), id, group.get_rank()));
    return Communicator(communicator);
}

}  // namespace

void register_collective_kernels(KernelRegistry& registry, Device& device) {
    const auto communicators = std::make_shared<std::map<ProcessGroup*, Communicator>>();
    const auto create_kernel = [&device, communicators](const AllReduce& op,
                                                        const Node& node) -> Kernel {
        // Ordinary stream dependencies make consumers wait for an asynchronous all-reduce.
        if (op.phase == AllReduce::Phase::wait) return {};
        Communicator& communicator = (*communicators)[op.process_group];
        if (!communicator) communicator = create_communicator(*op.process_group);
        const auto type = node[op.x].get_dtype() == DType::f64 ? ncclFloat64 : ncclFloat32;
        const Index count = node[op.x].get_element_count();
        ncclComm_t handle = communicator.get();
        const auto launch_kernel = [=, &device](const KernelArguments& args) {
            check_nccl(ncclAllReduce(args[op.x].data, args[op.y].data, count, type, ncclSum, handle,
                                     device.get_stream()));
        };
        return {.run = launch_kernel, .in_place_input = op.x, .stream_index = collective_stream};
    };
    registry.register_kernel<AllReduce>({DType::f32, DType::f64}, {"nccl", "cuda"}, create_kernel);
}

}  // namespace rung::cuda
