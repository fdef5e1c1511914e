#include "engine/graph/buffer_assignment.h"

#include <algorithm>

namespace rung {
namespace {

// A kernel in a secondary stream may lag by this many steps before the reuse of its memory stalls
// the critical path.
constexpr int secondary_stream_slack = 24;

struct BufferAssigner {
    Backend& backend;
    const NodeSchedule& schedule;
    const std::vector<Kernel>& kernels;
    BufferAssignment result;
    std::vector<int> last_use;  // by value id
    std::vector<ArenaBlock> blocks;
    std::map<BufferLocation*, int> block_indices;

    BufferAssignment assign_locations(int invariant_step_count, bool reuse_memory) {
        const int value_count = schedule.graph.get_value_count();
        result.values.resize(value_count);
        result.scratchpads.resize(kernels.size());
        last_use.resize(value_count, -1);
        for (int step = 0; step < std::ssize(kernels); ++step) {
            for (const Value x : schedule.nodes[step].inputs) {
                if (x) last_use[x.get_id()] = std::max(last_use[x.get_id()], get_end_step(step));
            }
        }
        for (int id = 0; id < value_count; ++id) assign_leaf({schedule.graph, id});
        for (const Value value : schedule.results) result.outputs.push_back(stage_value(value));
        for (int step = 0; step < std::ssize(kernels); ++step) {
            for (const Value output : schedule.nodes[step].outputs) {
                if (!output || get_location(output).address != nullptr) continue;
                const bool is_cached = step < invariant_step_count &&
                                       last_use[output.get_id()] >= invariant_step_count;
                assign_output(output, step, is_cached || !reuse_memory);
            }
            BufferLocation& scratchpad = result.scratchpads[step];
            scratchpad.bytes = kernels[step].scratchpad_bytes;
            if (scratchpad.bytes == 0) continue;
            reuse_memory ? add_block(scratchpad, step, get_end_step(step))
                         : allocate_buffer(scratchpad);
        }
        result.arena_bytes = plan_memory(blocks);
        for (const auto& [location, index] : block_indices) location->offset = blocks[index].offset;
        return std::move(result);
    }

    int get_end_step(int step) const {
        return step + (kernels[step].stream_index == 0 ? 0 : secondary_stream_slack);
    }

    BufferLocation& get_location(Value value) {
        BufferLocation& location = result.values[value.get_id()];
        location.bytes = value.get_type().get_byte_count();
        location.dtype = value.get_dtype();
        return location;
    }

    void allocate_buffer(BufferLocation& location) {
        result.owned_buffers.push_back(backend.allocate_buffer(location.bytes));
        location.address = result.owned_buffers.back().get();
    }

    Tensor stage_value(Value value) {
        BufferLocation& location = get_location(value);
        Tensor tensor(value.get_type(), backend.allocate_staging_buffer(location.bytes));
        location.address = tensor.data();
        std::memset(location.address, 0, location.bytes);
        return tensor;
    }

    void assign_leaf(Value value) {
        const ValueSource& source = schedule.graph.get_source(value);
        if (!source.input_name.empty()) {
            result.inputs[source.input_name] = stage_value(value);
        } else if (source.variable) {
            get_location(value).address = source.variable.data();
        } else if (source.constant && last_use[value.get_id()] >= 0) {
            BufferLocation& location = get_location(value);
            allocate_buffer(location);
            backend.copy_bytes(location.address, source.constant.data(), location.bytes);
        }
    }

    // The block of the kernel's in_place_input, if `output` can reuse it.
    std::optional<int> find_in_place_block(Value output, int step) {
        const Node& node = schedule.nodes[step];
        const InputSlot slot = kernels[step].in_place_input;
        if (slot == InputSlot::none || output != node[Op::primary_output] || !node[slot]) return {};
        const auto entry = block_indices.find(&get_location(node[slot]));
        if (entry == block_indices.end() || entry->first->bytes != get_location(output).bytes ||
            last_use[node[slot].get_id()] != get_end_step(step) ||
            schedule.find_consumers(node[slot]).back() != step) {
            return {};
        }
        return entry->second;
    }

    void assign_output(Value output, int step, bool is_dedicated) {
        BufferLocation& location = get_location(output);
        const int last_step = std::max(get_end_step(step), last_use[output.get_id()]);
        if (is_dedicated) return allocate_buffer(location);
        const std::optional<int> index = find_in_place_block(output, step);
        if (!index) return add_block(location, step, last_step);
        block_indices[&location] = *index;
        blocks[*index].last_step = std::max(blocks[*index].last_step, last_step);
    }

    void add_block(BufferLocation& location, int first_step, int last_step) {
        block_indices[&location] = static_cast<int>(blocks.size());
        blocks.push_back({location.bytes, first_step, last_step});
    }
};

}  // namespace

// Greedy by decreasing size: each block gets the lowest offset that is free for its whole lifetime,
// so small blocks fill the gaps between large ones.
Index plan_memory(std::vector<ArenaBlock>& blocks) {
    constexpr Index alignment = 256;  // sufficient for any SIMD width, and for cuDNN and cuBLAS
    std::vector<ArenaBlock*> pending, assigned;  // the latter is sorted by offset
    for (ArenaBlock& block : blocks) pending.push_back(&block);
    std::ranges::stable_sort(pending, std::greater(), &ArenaBlock::bytes);

    Index arena_bytes = 0;
    for (ArenaBlock* block : pending) {
        Index offset = 0;
        for (const ArenaBlock* other : assigned) {
            if (other->last_step < block->first_step || block->last_step < other->first_step)
                continue;
            if (offset + block->bytes <= other->offset) break;
            offset = std::max(offset, round_up(other->offset + other->bytes, alignment));
        }
        block->offset = offset;
        assigned.insert(std::ranges::upper_bound(assigned, offset, {}, &ArenaBlock::offset), block);
        arena_bytes = std::max(arena_bytes, offset + block->bytes);
    }
    return arena_bytes;
}

BufferAssignment assign_buffers(Backend& backend, const NodeSchedule& schedule,
                                const std::vector<Kernel>& kernels, int invariant_step_count,
                                bool reuse_memory) {
    return BufferAssigner{backend, schedule, kernels}.assign_locations(invariant_step_count,
                                                                       reuse_memory);
}

}  // namespace rung
