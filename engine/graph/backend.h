// The interface that a device implements to run graphs: memory, and a kernel for each node.
#pragma once

#include <optional>
#include <span>

#include "engine/graph/kernel_registry.h"
#include "engine/graph/node_schedule.h"

namespace rung {

struct BoundKernel {
    Kernel kernel;
    KernelArguments arguments;
    std::vector<std::span<std::byte>> read_ranges, write_ranges;
};

// A backend must outlive its programs. They share its arena, so only one may run at a time.
// The default implementations suit any backend that computes in host memory.
class Backend {
public:
    Backend() = default;
    virtual ~Backend() = default;
    Backend(const Backend&) = delete;
    Backend& operator=(const Backend&) = delete;

    // The device and its kernel set, in human-readable form.
    virtual std::string get_description() const = 0;

    virtual Buffer allocate_buffer(Index bytes) { return allocate_host(bytes); }
    // Host memory that the device can also access, for a program's inputs and outputs.
    virtual Buffer allocate_staging_buffer(Index bytes) { return allocate_host(bytes); }
    // A synchronous copy between host and device, in either direction.
    virtual void copy_bytes(void* destination, const void* source, Index bytes);

    Variable create_variable(const Tensor& initial, TensorLayout layout = TensorLayout::plain);
    // For a large read-only tensor. A host backend aliases it; a device copies it if it has enough
    // free memory, and otherwise returns nullopt.
    virtual std::optional<Variable> share_tensor(const Tensor& tensor);

    virtual void rewrite_schedule(NodeSchedule& /*schedule*/) {}
    virtual Kernel create_kernel(const Node& node) = 0;
    // Returns a function that runs `kernels` as if sequentially, and blocks until they finish.
    virtual std::function<void()> link_kernels(std::vector<BoundKernel> kernels);
    // Runs `kernels` once, and returns the duration of each in seconds.
    virtual std::vector<double> time_kernels(const std::vector<BoundKernel>& kernels);

    // Grows the arena to at least `bytes`. Growth changes its address and discards its contents.
    std::byte* reserve_arena(Index bytes);

private:
    Buffer arena_;
    Index arena_bytes_ = 0;
};

}  // namespace rung
