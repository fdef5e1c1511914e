// Captures a program's kernels as one CUDA graph, so that a run needs one launch from the host. A
// kernel waits for a kernel in another stream only if their memory accesses conflict.
#include "engine/backends/cuda/kernels.h"

namespace rung::cuda {
namespace {

using Event = UniqueHandle<cudaEvent_t, cudaEventDestroy>;
using Ranges = std::vector<std::span<std::byte>>;

bool has_overlap(const Ranges& first, const Ranges& second) {
    for (const std::span<std::byte> a : first) {
        for (const std::span<std::byte> b : second) {
            if (a.data() < b.data() + b.size() && b.data() < a.data() + a.size()) return true;
        }
    }
    return false;
}

bool has_conflict(const BoundKernel& a, const BoundKernel& b) {
    return has_overlap(a.write_ranges, b.read_ranges) ||
           has_overlap(a.read_ranges, b.write_ranges) ||
           has_overlap(a.write_ranges, b.write_ranges);
}

Event record_event(cudaStream_t stream, unsigned flags = cudaEventRecordDefault) {
    cudaEvent_t event = nullptr;
    check_status(cudaEventCreate(&event), "creating an event");
    Event owner(event);
    check_status(cudaEventRecordWithFlags(event, stream, flags), "recording an event");
    return owner;
}

void wait_for_event(cudaStream_t stream, const Event& event) {
    check_status(cudaStreamWaitEvent(stream, event.get()), "waiting for an event");
}

void launch_kernel(Device& device, const BoundKernel& bound, int stream) {
    device.select_stream(stream);
    bound.kernel.run(bound.arguments);
    check_status(cudaGetLastError(), "launching a kernel");
}

void launch_kernels_in_streams(Device& device, const std::vector<BoundKernel>& kernels) {
    const Event start = record_event(device.get_stream(critical_stream));
    for (int stream = 1; stream < stream_count; ++stream)
        wait_for_event(device.get_stream(stream), start);

    std::vector<Event> events;
    // awaited[a][b]: stream a has waited for all kernels of stream b before this index.
    int awaited[stream_count][stream_count] = {};
    for (int index = 0; index < std::ssize(kernels); ++index) {
        const int stream = kernels[index].kernel.stream_index;
        for (int earlier = index - 1; earlier >= 0; --earlier) {
            const int other = kernels[earlier].kernel.stream_index;
            if (other == stream || earlier < awaited[stream][other]) continue;
            if (!has_conflict(kernels[index], kernels[earlier])) continue;
            wait_for_event(device.get_stream(stream), events[earlier]);
            awaited[stream][other] = earlier + 1;
        }
        launch_kernel(device, kernels[index], stream);
        events.push_back(record_event(device.get_stream(stream)));
    }
    for (int stream = 1; stream < stream_count; ++stream) {
        wait_for_event(device.get_stream(critical_stream), record_event(device.get_stream(stream)));
    }
}

// Returns a function that replays the kernels that `launch_all` launches.
std::function<void()> capture_launches(Device& device, const auto& launch_all) {
    device.set_current_device();
    cudaStream_t stream = device.get_stream(critical_stream);
    // Relaxed mode, because the libraries may allocate on the first use of a kernel.
    check_status(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed),
                 "starting a capture");
    cudaGraph_t graph = nullptr;
    try {
        launch_all();
    } catch (...) {
        cudaStreamEndCapture(stream, &graph);
        cudaGetLastError();
        throw;
    }
    check_status(cudaStreamEndCapture(stream, &graph), "ending a capture");
    const UniqueHandle<cudaGraph_t, cudaGraphDestroy> owned_graph(graph);
    cudaGraphExec_t executable = nullptr;
    check_status(
        cudaGraphInstantiateWithFlags(&executable, graph, cudaGraphInstantiateFlagUseNodePriority),
        "instantiating a graph");
    const std::shared_ptr<CUgraphExec_st> owner(executable, cudaGraphExecDestroy);
    return [stream, owner] {
        check_status(cudaGraphLaunch(owner.get(), stream), "launching a graph");
        check_status(cudaStreamSynchronize(stream), "running a graph");
    };
}

}  // namespace

std::function<void()> capture_graph(Device& device, const std::vector<BoundKernel>& kernels) {
    if (kernels.empty()) return [] {};
    return capture_launches(device, [&] { launch_kernels_in_streams(device, kernels); });
}

// Uses a graph too, so that the host's launch latency is not added to the time of small kernels.
std::vector<double> time_kernels(Device& device, const std::vector<BoundKernel>& kernels) {
    cudaStream_t stream = device.get_stream(critical_stream);
    std::vector<Event> events;
    capture_launches(device, [&] {
        events.push_back(record_event(stream, cudaEventRecordExternal));
        for (const BoundKernel& bound : kernels) {
            launch_kernel(device, bound, critical_stream);
            events.push_back(record_event(stream, cudaEventRecordExternal));
        }
    })();
    std::vector<double> seconds;
    for (std::size_t i = 0; i < kernels.size(); ++i) {
        float milliseconds = 0;
        check_status(cudaEventElapsedTime(&milliseconds, events[i].get(), events[i + 1].get()),
                     "timing");
        seconds.push_back(milliseconds / 1e3);
    }
    return seconds;
}

}  // namespace rung::cuda
