// Data-parallel training. Each rank builds the same graph over its shard of the batch, and
// all-reduce is the only collective operation in a training step.
#pragma once

#include "engine/core/dtype.h"

namespace rung {

// Every rank must make the same calls in the same order. All pointers refer to host memory.
class ProcessGroup {
public:
    virtual ~ProcessGroup() = default;
    virtual int get_rank() const = 0;
    virtual int get_world_size() const = 0;
    // Among the ranks on this machine.
    virtual int get_local_rank() const = 0;
    virtual int get_local_world_size() const = 0;

    // Sums f32 or f64 elements over the ranks, in place. The result is bit-identical on each rank.
    virtual void all_reduce(TypedPointer elements, Index count) = 0;
    // The asynchronous form, which overlaps with computation. Several may be in progress at once.
    virtual void start_all_reduce(TypedPointer elements, Index count) = 0;
    virtual void wait_all_reduce(TypedPointer elements) = 0;
    // From rank 0 to the other ranks.
    virtual void broadcast(void* data, Index byte_count) = 0;
};

// This rank's rows of a batch. The default value denotes a whole batch in a single process.
struct BatchShard {
    ProcessGroup* process_group = nullptr;
    Index first_row = 0;
    Index row_count = 0;
    Index global_row_count = 0;
    // Whether batch norm uses only this shard: faster, but running statistics then differ by rank.
    bool local_statistics = false;

    // Shard sizes differ by at most one, and may be zero. `group` may be null.
    static BatchShard make_rank_shard(ProcessGroup* group, Index global_row_count) {
        if (group == nullptr) return {nullptr, 0, global_row_count, global_row_count};
        const Index rank = group->get_rank();
        const Index first_row = ceil_div(rank * global_row_count, group->get_world_size());
        const Index end_row = ceil_div((rank + 1) * global_row_count, group->get_world_size());
        return {group, first_row, end_row - first_row, global_row_count};
    }
};

}  // namespace rung
