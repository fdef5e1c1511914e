// While a CachingAllocator is current on a thread, that thread's tensors reuse the blocks that
// earlier tensors released. Code that repeatedly creates the same tensors then allocates only once.
#pragma once

#include "engine/core/tensor.h"

namespace rung {

class CachingAllocator {
public:
    class Guard {
    public:
        // A null `allocator` suspends caching, for long-lived allocations.
        explicit Guard(CachingAllocator* allocator);
        ~Guard();
        Guard(const Guard&) = delete;
        Guard& operator=(const Guard&) = delete;

    private:
        CachingAllocator* previous_;
    };

    // Returns the smallest free block of at least `byte_count` bytes, or a new one.
    Buffer allocate(Index byte_count);

private:
    struct Block {
        Buffer buffer;
        Index size;
    };
    std::vector<Block> blocks_;  // in ascending order of size
};

}  // namespace rung
