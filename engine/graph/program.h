// A graph compiled to a flat list of kernels over planned memory. Running it allocates nothing.
#pragma once

#include "engine/graph/backend.h"

namespace rung {

struct ProgramOptions {
    // Without reuse each tensor has a separate allocation, whose bounds a sanitizer can check.
#ifdef RUNG_SANITIZE
    bool reuse_memory = false;
#else
    bool reuse_memory = true;
#endif
};

struct KernelProfile {
    std::string op;
    std::string label;
    KernelInfo kernel;
    DType dtype = DType::f32;  // of the KernelKey
    double seconds = 0;
    double flops = 0;
    Index bytes = 0;            // of the inputs and outputs
    bool is_invariant = false;  // runs only after a variable that it depends on has changed
};

class Program {
public:
    // Compiles the nodes that `outputs` or side effects require. The program can outlive `graph`.
    Program(Backend& backend, Graph& graph, const std::vector<Value>& outputs,
            const ProgramOptions& options = {});
    ~Program();
    Program(Program&&) noexcept;
    Program& operator=(Program&&) noexcept;

    // Host tensors with stable addresses. Write the inputs, call run, and read the outputs.
    const Tensor& input(std::string_view name) const;
    const Tensor& output(int index = 0) const;
    void run();

    // The same kernels with separate inputs, outputs and arena, so that both programs can run
    // concurrently. The replica shares the invariant values, such as packed weights, and does not
    // recompute them. `other` is a host backend of the same kind; both backends must outlive the
    // replica. Creating replicas of a replica is thread-safe.
    Program create_replica(Backend& other) const;

    // Runs the program once and times each kernel, except the invariant ones.
    std::vector<KernelProfile> profile_kernels();
    // All kernels in execution order, without running them.
    std::vector<KernelProfile> describe_kernels() const;
    Index get_arena_bytes() const;
    // The dump of the nodes after the backend's rewrites.
    const std::string& listing() const;

private:
    struct Executable;
    explicit Program(std::unique_ptr<Executable> executable);

    std::unique_ptr<Executable> executable_;
};

}  // namespace rung
