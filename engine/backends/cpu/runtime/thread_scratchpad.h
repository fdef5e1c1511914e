// Scratch memory that each thread keeps across kernels. A kernel's scratchpad in the arena reuses
// any free memory, which another core has often just written, and transferring those cache lines
// costs a small network 5% of its time.
#pragma once

#include "engine/backends/cpu/runtime/cpu_context.h"
#include "engine/graph/backend.h"

namespace rung::cpu {

class ThreadScratchpad {
public:
    // Growing reallocates the buffers and discards their contents.
    void reserve_buffers(int thread_count, Index bytes) {
        if (bytes > bytes_) buffers_.clear();
        bytes_ = std::max(bytes_, bytes);
        while (std::ssize(buffers_) < thread_count) buffers_.push_back(allocate_uncached(bytes_));
    }

    std::byte* operator[](int worker) const { return buffers_[worker].get(); }

private:
    std::vector<Buffer> buffers_;
    Index bytes_ = 0;
};

// The Kernel::run of a kernel that needs a ThreadScratchpad. It is bound to that of the backend
// that links it, which for a replica differs from the backend that created it.
struct ScratchpadKernelFunction {
    std::function<void(const KernelArguments&, const ThreadScratchpad&)> run;
    int thread_count;
    Index bytes_per_thread;
    const ThreadScratchpad* scratchpad = nullptr;

    void operator()(const KernelArguments& args) const { run(args, *scratchpad); }
};

// The arrays that a kernel needs in its scratchpad, and in each thread's buffer.
struct ScratchpadRequirements {
    ScratchpadLayout layout, thread_layout;

    Kernel make_kernel(const CpuContext& context, const auto& run) const {
        return {ScratchpadKernelFunction{run, context.thread_count, thread_layout.get_byte_count()},
                layout.get_byte_count()};
    }
};

inline void bind_scratchpad(ThreadScratchpad& scratchpad, Kernel& kernel) {
    auto* run = kernel.run.target<ScratchpadKernelFunction>();
    if (run == nullptr) return;
    scratchpad.reserve_buffers(run->thread_count, run->bytes_per_thread);
    run->scratchpad = &scratchpad;
}

}  // namespace rung::cpu
