// The dense GEMM. A tile of c stays in registers for the whole depth. Each iteration loads one row
// of a panel of b, and adds it to each row of the tile, times that row's element of a:
//
//     6 rows x 2 vectors with 16 registers: 8 loads feed 12 multiply-adds
//     6 rows x 4 vectors with 32 registers: 10 loads feed 24
//
// A panel stays in L1 while the tiles iterate over the rows of a. The caller keeps a in L2.
#include "engine/backends/cpu/simd/vector.h"

namespace rung::cpu::RUNG_TARGET {
namespace {

constexpr int tile_rows = 6;
constexpr int tile_vectors = registers / 8;
constexpr int panel_width = tile_vectors * lanes;

constexpr Index float_bytes = sizeof(float);

// A strided sequence of addresses that one tile prefetches for later tiles.
struct PrefetchStream {
    const char* next;
    Index stride_bytes;

    PrefetchStream(const float* start, Index stride_bytes)
        : next(reinterpret_cast<const char*>(start)), stride_bytes(stride_bytes) {}

    void prefetch_line() {
        __builtin_prefetch(next, 0, 2);
        next += stride_bytes;
    }
};

// Each operand layout provides its strides, as constants where possible, and its prefetch policy. A
// tile calls prefetch_line() once per depth iteration.

// Row-major a and packed weights. The tiles of one panel together prefetch the next panel, and all
// tiles prefetch the ranges in GemmArguments::prefetch.
class PackedLayout {
public:
    static Index get_a_row_stride(const GemmArguments& gemm) { return gemm.a_row_stride; }
    static Index get_a_depth_stride(const GemmArguments& /*gemm*/) { return 1; }
    static Index get_b_depth_stride(const GemmArguments& /*gemm*/) { return panel_width; }

    PackedLayout(const GemmArguments& gemm, Index strips, Index panels)
        : weights_(gemm.b, ceil_div(panel_width * float_bytes, strips)),
          pixels_(gemm.b, 0),
          range_(gemm.prefetch),
          ranges_end_(range_ + max_prefetch_ranges) {
        Index floats = 0, tiles = strips * panels + 1;
        for (const PrefetchRange& range : gemm.prefetch) {
            floats += range.count;
            tiles -= range.count > 0 ? 1 : 0;  // a tile prefetches from one range only
        }
        stride_bytes_ = get_min(ceil_div(floats * float_bytes, get_max(tiles * gemm.depth, 1)),
                                line_floats * float_bytes);
    }

    void start_panel(const GemmArguments& gemm, const float* b) {
        weights_ = {b + gemm.b_panel_stride, weights_.stride_bytes};
    }

    void start_tile(const GemmArguments& gemm) {
        for (; bytes_left_ <= 0 && range_ != ranges_end_; ++range_) {
            pixels_ = {range_->data, stride_bytes_};
            bytes_left_ = range_->count * float_bytes;
        }
        if (bytes_left_ <= 0) pixels_ = {gemm.b, 0};
        bytes_left_ -= stride_bytes_ * gemm.depth;
    }

    void prefetch_line() {
        weights_.prefetch_line();
        pixels_.prefetch_line();
    }

private:
    PrefetchStream weights_, pixels_;
    const PrefetchRange *range_, *ranges_end_;
    Index stride_bytes_ = 0, bytes_left_ = 0;
};

// Transposed a and row-major b. Each column of cache lines in `next_a` and `next_b` is prefetched
// by one tile, and those tiles are evenly spaced.
class TransposedLayout {
public:
    static Index get_a_row_stride(const GemmArguments& /*gemm*/) { return 1; }
    static Index get_a_depth_stride(const GemmArguments& gemm) { return gemm.a_depth_stride; }
    static Index get_b_depth_stride(const GemmArguments& gemm) { return gemm.b_depth_stride; }

    TransposedLayout(const GemmArguments& gemm, Index strips, Index panels)
        : rows_(gemm.b, 0),
          spacing_(get_max(strips * panels * line_floats / (gemm.rows + gemm.columns), 1)) {}

    void start_panel(const GemmArguments& /*gemm*/, const float* /*b*/) {}

    void start_tile(const GemmArguments& gemm) {
        rows_ = {gemm.b, 0};
        if (skip_count_-- > 0) return;
        skip_count_ = spacing_ - 1;
        const Index in_b = line_++ * line_floats, in_a = in_b - gemm.columns;
        const PrefetchRows& next = in_a < 0 ? gemm.next_b : gemm.next_a;
        if (next.data == nullptr || in_a >= gemm.rows) return;
        rows_ = {next.data + (in_a < 0 ? in_b : in_a), next.stride * float_bytes};
    }

    void prefetch_line() { rows_.prefetch_line(); }

private:
    PrefetchStream rows_;
    Index spacing_, skip_count_ = 0, line_ = 0;
};

struct Tile {
    const float *a, *b;
    float* c;
};

template <int rows, int vectors, class Layout>
[[gnu::always_inline]] inline void multiply_tile(const GemmArguments& gemm, Layout& layout,
                                                 Tile tile) {
    const Index a_row_stride = Layout::get_a_row_stride(gemm), c_row_stride = gemm.c_row_stride;
    RUNG_UNROLL for (int row = 0; row < rows; ++row) {
        for (Index i = 0; i < vectors * Index{lanes}; i += line_floats) {
            __builtin_prefetch(tile.c + row * c_row_stride + i, 1);
        }
    }
    Vector sums[rows][vectors] = {};
    _Pragma("GCC unroll 2") for (Index k = gemm.depth; k > 0; --k) {
        Vector b[vectors];
        RUNG_UNROLL for (Index i = 0; i < vectors; ++i) b[i] = load_vector(tile.b + i * lanes);
        RUNG_UNROLL for (int row = 0; row < rows; ++row) {
            const float a = tile.a[row * a_row_stride];
            RUNG_UNROLL for (int i = 0; i < vectors; ++i) sums[row][i] += a * b[i];
        }
        layout.prefetch_line();
        tile.a += Layout::get_a_depth_stride(gemm);
        tile.b += Layout::get_b_depth_stride(gemm);
    }
    const bool accumulate = gemm.accumulate;
    RUNG_UNROLL for (int row = 0; row < rows; ++row, tile.c += c_row_stride) {
        RUNG_UNROLL for (Index i = 0; i < vectors; ++i) {
            float* c = tile.c + i * lanes;
            store_vector(c, accumulate ? load_vector(c) + sums[row][i] : sums[row][i]);
        }
    }
}

// Multiplies `strips` consecutive tiles of one panel, and advances `tile`.
template <int rows, int vectors, class Layout>
void multiply_strips(const GemmArguments& __restrict gemm, Layout& shared, Tile& __restrict tile,
                     Index strips) {
    Layout layout = shared;  // a local copy can stay in registers
    for (; strips > 0; --strips) {
        layout.start_tile(gemm);
        multiply_tile<rows, vectors>(gemm, layout, tile);
        tile.a += rows * Layout::get_a_row_stride(gemm);
        tile.c += rows * gemm.c_row_stride;
    }
    shared = layout;
}

// Returns the instantiation for a tile of `height` rows and `width` columns.
template <class Layout, int rows = tile_rows, int vectors = tile_vectors>
auto select_strip_kernel(Index height, Index width) -> decltype(&multiply_strips<1, 1, Layout>) {
    if constexpr (vectors == tile_vectors && rows > 1) {
        if (height < rows) return select_strip_kernel<Layout, rows - 1>(height, width);
    }
    if constexpr (vectors > 1) {
        if (width < Index{vectors} * lanes)
            return select_strip_kernel<Layout, rows, vectors - 1>(height, width);
    }
    return multiply_strips<rows, vectors, Layout>;
}

template <class Layout>
void multiply_matrices_with_layout(const GemmArguments& gemm) {
    // Rows are distributed evenly, since a tile of one or two rows cannot hide the FMA latency.
    const Index strips = ceil_div(gemm.rows, tile_rows);
    const Index short_height = gemm.rows / strips, tall_strips = gemm.rows % strips;
    const Index panels = ceil_div(gemm.columns, panel_width);
    Layout layout(gemm, strips, panels);
    for (Index panel = 0; panel < panels; ++panel) {
        const Index column = panel * panel_width;
        Tile tile = {gemm.a, gemm.b + panel * gemm.b_panel_stride, gemm.c + column};
        layout.start_panel(gemm, tile.b);
        const Index width = gemm.columns - column;
        if (tall_strips > 0)
            select_strip_kernel<Layout>(short_height + 1, width)(gemm, layout, tile, tall_strips);
        select_strip_kernel<Layout>(short_height, width)(gemm, layout, tile, strips - tall_strips);
    }
}

void multiply_matrices(const GemmArguments& gemm) {
    const bool is_packed = gemm.a_depth_stride == 1 && gemm.b_depth_stride == panel_width;
    is_packed ? multiply_matrices_with_layout<PackedLayout>(gemm)
              : multiply_matrices_with_layout<TransposedLayout>(gemm);
}

double run_fma_loop(Index iterations) {
    constexpr int chains = tile_rows * tile_vectors;
    volatile float opaque = 0.5F;
    const float half = opaque;
    Vector sums[chains];
    RUNG_UNROLL for (Vector& sum : sums) sum = Vector{} + opaque;
    for (Index iteration = 0; iteration < iterations; ++iteration) {
        RUNG_UNROLL for (int i = 0; i < chains; ++i) sums[i] = sums[i] * half + half;
    }
    Vector total = {};
    RUNG_UNROLL for (int i = 0; i < chains; ++i) total += sums[i];
    for (int lane = 0; lane < lanes; ++lane) opaque = total[lane];
    return static_cast<double>(iterations) * chains * lanes;
}

}  // namespace

const GemmKernels gemm_kernels = {lanes, panel_width, multiply_matrices, run_fma_loop};

}  // namespace rung::cpu::RUNG_TARGET
