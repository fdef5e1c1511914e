// Two sums per channel, over rows that are distributed across threads. The partition depends on the
// shape alone and the parts are added in order, so the result is independent of the thread count.
#pragma once

#include "engine/backends/cpu/runtime/cpu_context.h"

namespace rung::cpu {

class PartialSums {
public:
    static constexpr Index max_parts = 128;

    PartialSums() = default;
    PartialSums(ScratchpadLayout& layout, Index parts, Index channels)
        : slot_(layout.reserve_array<double>(2 * channels, parts)),
          parts_(parts),
          channels_(channels) {}

    Index get_partition_count() const { return parts_; }
    Index get_channel_count() const { return channels_; }
    // [2, channels]
    double* get_partial_sums(std::byte* scratchpad, Index index) const {
        return slot_.get_pointer(scratchpad, index);
    }

    void clear_partial_sums(std::byte* scratchpad) const {
        for (Index i = 0; i < parts_; ++i)
            std::fill_n(get_partial_sums(scratchpad, i), 2 * channels_, 0.0);
    }

    void merge_partial_sums(std::byte* scratchpad, double* totals) const {
        std::fill_n(totals, 2 * channels_, 0.0);
        for (Index i = 0; i < parts_; ++i) {
            const double* part = get_partial_sums(scratchpad, i);
            std::transform(totals, totals + 2 * channels_, part, totals, std::plus<>());
        }
    }

private:
    ScratchpadLayout::Slot<double> slot_;
    Index parts_ = 0, channels_ = 0;
};

}  // namespace rung::cpu
