// The GEMM for an a that is about half zeros after a ReLU. One row of c stays in registers, and
// accumulates a row of b for each nonzero element of a:
//
//     1 row x 8 vectors: 9 loads feed 8 multiply-adds
//
// That is one load per multiply-add, so b must be in L1: 64 rows of a panel at a time. A bit mask
// selects those that a row of a needs. It is faster than the dense GEMM when more than 30% of a is
// zeros; it takes 0.75 times as long at 50%, and 1.33 times as long at 0%.
#include "engine/backends/cpu/simd/vector.h"

namespace rung::cpu::RUNG_TARGET {
namespace {

constexpr int vectors = lanes > 8 ? 4 : 8;
constexpr Index panel_width = Index{vectors} * lanes;
constexpr Index chunk_size = 64;

using Mask = std::uint64_t;
using Bits = std::uint32_t __attribute__((vector_size(sizeof(Vector))));

Mask compute_nonzero_mask(const float* a, Index count) {
    constexpr int half = chunk_size / 2;
    Mask mask = 0;
    Index index = 0;
    for (; index + half <= count; index += half) {
        Bits bits = {}, lane_bits;
        RUNG_UNROLL for (int lane = 0; lane < lanes; ++lane) lane_bits[lane] = 1U << lane;
        RUNG_UNROLL for (int i = 0; i < half; i += lanes) {
            bits |= load_vector(a + index + i) != 0 ? lane_bits << i : Bits{};
        }
        std::uint32_t merged = 0;
        for (int lane = 0; lane < lanes; ++lane) merged |= bits[lane];
        mask |= Mask{merged} << index;
    }
    for (; index < count; ++index) mask |= Mask{a[index] != 0} << index;
    return mask;
}

using Masks = Mask[max_sparse_depth / chunk_size][max_sparse_rows];

void find_nonzeros(const GemmArguments& gemm, Masks& masks) {
    for (Index row = 0; row < gemm.rows; ++row) {
        for (Index first = 0; first < gemm.depth; first += chunk_size) {
            masks[first / chunk_size][row] = compute_nonzero_mask(
                gemm.a + row * gemm.a_row_stride + first, get_min(chunk_size, gemm.depth - first));
        }
    }
}

void prefetch_floats(const float* start, Index floats) {
    for (Index i = 0; i < floats; i += line_floats) __builtin_prefetch(start + i, 0, 2);
}

// Prefetches the next rows of an operand, spread over `call_count` calls.
class RowPrefetcher {
public:
    RowPrefetcher(const PrefetchRows& next, Index rows, Index columns, Index call_count)
        : next_(next),
          rows_left_(next.data != nullptr ? rows : 0),
          columns_(columns),
          lines_(ceil_div(rows * ceil_div(columns, line_floats), call_count)) {}

    void prefetch_lines() {
        for (Index line = 0; line < lines_ && rows_left_ > 0; ++line) {
            prefetch_floats(next_.data + column_, 1);
            column_ += line_floats;
            if (column_ < columns_) continue;
            column_ = 0;
            next_.data += next_.stride;
            --rows_left_;
        }
    }

private:
    PrefetchRows next_;
    Index rows_left_, columns_, lines_, column_ = 0;
};

[[gnu::always_inline]] inline void multiply_row(const float* a, Mask mask, const float* b, float* c,
                                                bool accumulate) {
    Vector sums[vectors] = {};
    for (; mask != 0; mask &= mask - 1) {
        const Index k = __builtin_ctzll(mask);
        const float* b_row = b + k * panel_width;
        RUNG_UNROLL for (Index i = 0; i < vectors; ++i) sums[i] +=
            a[k] * load_vector(b_row + i * lanes);
    }
    RUNG_UNROLL for (Index i = 0; i < vectors; ++i) {
        store_vector(c + i * lanes, accumulate ? load_vector(c + i * lanes) + sums[i] : sums[i]);
    }
}

void multiply_matrices(const GemmArguments& shared) {
    const GemmArguments gemm = shared;
    const Index chunks = ceil_div(gemm.depth, chunk_size), panels = gemm.columns / panel_width;
    Masks masks;
    find_nonzeros(gemm, masks);
    // The rows together prefetch the next chunk of b.
    const Index b_prefetch_size =
        ceil_div(chunk_size * panel_width, gemm.rows * line_floats) * line_floats;
    const Index call_count = panels * chunks * gemm.rows;
    RowPrefetcher next_a(gemm.next_a, gemm.depth, gemm.rows, call_count);
    RowPrefetcher next_b(gemm.next_b, gemm.depth, gemm.columns, call_count);
    for (Index panel = 0; panel < panels; ++panel) {
        for (Index i = 0; i < chunks; ++i) {
            const float* b = gemm.b + panel * gemm.b_panel_stride + i * chunk_size * panel_width;
            const float* b_next = i + 1 < chunks ? b + chunk_size * panel_width
                                                 : gemm.b + (panel + 1) * gemm.b_panel_stride;
            const float* a = gemm.a + i * chunk_size;
            float* c = gemm.c + panel * panel_width;
            for (Index row = 0; row < gemm.rows; ++row) {
                prefetch_floats(a + 2 * gemm.a_row_stride, chunk_size);
                prefetch_floats(c + 2 * gemm.c_row_stride, panel_width);
                prefetch_floats(b_next + row * b_prefetch_size, b_prefetch_size);
                next_a.prefetch_lines();
                next_b.prefetch_lines();
                multiply_row(a, masks[i][row], b, c, gemm.accumulate || i > 0);
                a += gemm.a_row_stride;
                c += gemm.c_row_stride;
            }
        }
    }
}

}  // namespace

const GemmKernels sparse_gemm_kernels = {panel_width, panel_width, multiply_matrices, nullptr};

}  // namespace rung::cpu::RUNG_TARGET
