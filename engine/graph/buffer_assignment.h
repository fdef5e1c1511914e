// Assigns memory to each value of a program: a dedicated buffer if the value must outlive a run,
// and otherwise a block of the arena.
#pragma once

#include <map>

#include "engine/graph/backend.h"

namespace rung {

// An absolute address or, if offset >= 0, an offset into the arena.
struct BufferLocation {
    std::byte* address = nullptr;
    Index offset = -1;
    Index bytes = 0;
    DType dtype = DType::u8;

    std::span<std::byte> resolve_range(std::byte* arena) const {
        return {offset < 0 ? address : arena + offset, static_cast<std::size_t>(bytes)};
    }
};

struct BufferAssignment {
    std::vector<BufferLocation> values;       // by value id
    std::vector<BufferLocation> scratchpads;  // by step
    Index arena_bytes = 0;
    std::map<std::string, Tensor, std::less<>> inputs;
    std::vector<Tensor> outputs;
    std::vector<Buffer> owned_buffers;
};

// Memory that is live from first_step through last_step.
struct ArenaBlock {
    Index bytes = 0;
    int first_step = 0;
    int last_step = 0;
    Index offset = 0;
};

// Sets each block's offset, and returns the arena size in bytes. Two blocks may overlap if their
// lifetimes are disjoint.
Index plan_memory(std::vector<ArenaBlock>& blocks);

// `kernels` has one entry per node. Most runs skip the first `invariant_step_count` of them, so the
// outputs that later steps read from those get dedicated buffers.
BufferAssignment assign_buffers(Backend& backend, const NodeSchedule& schedule,
                                const std::vector<Kernel>& kernels, int invariant_step_count,
                                bool reuse_memory);

}  // namespace rung
