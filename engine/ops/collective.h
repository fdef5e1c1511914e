// Sums over the ranks of a data-parallel job.
#pragma once

#include "engine/distributed/process_group.h"
#include "engine/graph/graph.h"

namespace rung {

// Each of the three functions returns its first argument if process_group is null.
Value all_reduce(Value x, ProcessGroup* process_group);
// The asynchronous form, which starts as soon as x is computed. Not differentiable.
Value start_all_reduce(Value x, ProcessGroup* process_group);
Value wait_all_reduce(Value started, ProcessGroup* process_group);

struct AllReduce : SingleInputOp {
    enum class Phase { blocking, start, wait };
    ProcessGroup* process_group = nullptr;
    Phase phase = Phase::blocking;

    std::string get_name() const override;
    void build_gradient(BackwardContext& context) const override;
    // The other ranks block on this one, even if it does not use the result.
    bool has_side_effects() const override { return true; }
    bool is_scheduled_early() const override { return phase == Phase::start; }
    ProcessGroup* get_process_group() const override { return process_group; }
};

}  // namespace rung
