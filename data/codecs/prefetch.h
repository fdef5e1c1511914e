// The image cache may be a memory-mapped file. By default, the kernel reads it on a page fault,
// together with the adjacent pages, which belong to other images.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include "engine/core/tensor.h"

namespace rung {

// Advises the kernel to read `rows` of `cache` asynchronously.
inline void prefetch_rows(const Tensor& cache, std::span<const std::int32_t> rows) {
    const auto page_size = static_cast<std::uintptr_t>(sysconf(_SC_PAGESIZE));
    for (const std::int32_t row : rows) {
        const Tensor image = cache.slice_rows(row, 1);
        const std::size_t offset = reinterpret_cast<std::uintptr_t>(image.data()) % page_size;
        posix_madvise(image.data() - offset, offset + image.get_byte_count(), POSIX_MADV_WILLNEED);
    }
}

}  // namespace rung
