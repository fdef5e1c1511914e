// The resources of a CPU kernel: a thread count, the SIMD loops of one ISA, and a GEMM provider.
#pragma once

#include <algorithm>

#include "engine/backends/cpu/runtime/cpu_options.h"
#include "engine/backends/cpu/simd/kernels.h"
#include "engine/core/parallel.h"
#include "engine/core/shape.h"

namespace rung::cpu {

// The half-open range [first, end).
struct IndexRange {
    Index first = 0, end = 0;

    Index size() const { return end - first; }
    bool contains(Index index) const { return index >= first && index < end; }
    // Part `index` of `parts`, whose sizes differ by at most one.
    IndexRange get_subrange(Index index, Index parts) const {
        return {first + size() * index / parts, first + size() * (index + 1) / parts};
    }
    // Block `index` of `length` elements; the last block may be shorter.
    IndexRange get_block(Index index, Index length) const {
        return {first + index * length, std::min(end, first + (index + 1) * length)};
    }
};

// The same, of the range [0, count).
inline IndexRange get_subrange(Index count, Index index, Index parts) {
    return IndexRange{0, count}.get_subrange(index, parts);
}
inline IndexRange get_block(Index count, Index index, Index length) {
    return IndexRange{0, count}.get_block(index, length);
}

// Returns the address of element `offset` of an f32 operand, or null if the operand is absent.
inline float* get_floats(TypedPointer operand, Index offset = 0) {
    return operand.data == nullptr ? nullptr : operand.get_pointer<float>() + offset;
}

struct CpuContext {
    int thread_count;
    InstructionSet instruction_set;
    const SimdKernels& simd;
    const GemmKernels& gemm;

    bool is_builtin_gemm() const { return &gemm == &simd.gemm || &gemm == &simd.sparse_gemm; }
    CpuContext with_sparse_gemm() const {
        return {thread_count, instruction_set, simd, simd.sparse_gemm};
    }

    void parallel_for(Index count, ItemFunction work) const {
        rung::parallel_for(thread_count, count, work);
    }
    // The chunk count of a memory-bound pass, such that each chunk amortizes its dispatch.
    Index count_row_chunks(Index rows, Index row_floats) const;
    void parallel_for_rows(Index rows, Index row_floats, FunctionRef<IndexRange> work) const;
};

CpuContext make_cpu_context(const CpuOptions& options);
std::string describe_context(const CpuContext& context);

// Throws an `unsupported` error in a build without OpenBLAS.
const GemmKernels& get_openblas_gemm();
std::string describe_openblas();

constexpr Index cache_line_floats = 16;

// The row stride of a scratch matrix: an odd number of cache lines, so that a column maps to all
// cache sets.
constexpr Index pad_stride(Index columns) {
    return (ceil_div(columns, cache_line_floats) | 1) * cache_line_floats;
}

// Assigns offsets in a kernel's scratchpad: each call reserves `copies` arrays of `count` elements.
class ScratchpadLayout {
public:
    template <class T>
    struct Slot {
        Index offset = 0, stride = 0;

        T* get_pointer(std::byte* scratchpad, Index copy = 0) const {
            return reinterpret_cast<T*>(scratchpad + offset + copy * stride);
        }
    };

    template <class T = float>
    Slot<T> reserve_array(Index count, Index copies = 1) {
        const Slot<T> slot = {bytes_, round_up(count * Index{sizeof(T)}, 64)};
        bytes_ += slot.stride * copies;
        return slot;
    }

    Index get_byte_count() const { return bytes_; }

private:
    Index bytes_ = 0;
};

}  // namespace rung::cpu
