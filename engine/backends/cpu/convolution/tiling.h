// Partitions a convolution's output into Winograd tiles, and assigns a matrix row to each point.
//
// Tiles are processed in batches. The points of a batch form one matrix, with a column per channel.
// Points that multiply the same transformed weights occupy consecutive rows, called a plane, so
// that each plane is one GEMM.
//
// A point that contributes only to outputs outside the image is dead and gets no row. An axis of
// length 7 then costs 11 points instead of 12, and one of length 14, split as 3 + 4 + 4 + 3, costs
// 22 instead of 24.
#pragma once

#include <array>

#include "engine/backends/cpu/convolution/convolution.h"

namespace rung::cpu {

constexpr int max_tile_size = 9;
constexpr int max_planes = 64;
constexpr int max_kernel_area = 16;

// A row-major square grid of pointers, the argument of a GridTransform.
using Grid = std::array<float*, std::size_t{max_tile_size} * max_tile_size>;

struct Tile {
    Index image, row, column;
};

struct TileBatch {
    IndexRange tiles;
    std::array<IndexRange, max_planes> plane_rows;
    // Per point: its row in the first tile in which it is live. Rows for later tiles follow it.
    std::array<Index, Grid().size()> first_rows;
};

struct SchemeSizes {
    const char* name;
    int inputs, points, outputs, weights, tile_stride;
    std::array<int, max_tile_size> weight_index;
    std::array<std::vector<int>, max_tile_size> dependent_outputs;
};

struct TileAxis {
    Index tiles = 0;
    Index first_input = 0, first_output = 0;
    std::array<IndexRange, max_tile_size> live = {};  // per point: the tiles where it is live
    IndexRange fully_live = {};                       // the tiles where all points are live
    Index live_points = 0;
};

class Tiling {
public:
    Tiling(const ConvolutionDescriptor& desc, WinogradScheme scheme);

    std::string get_name() const { return std::string("winograd ") + sizes_.name; }
    Index get_tile_count() const { return desc_.window.batch * y_.tiles * x_.tiles; }
    Index get_points_per_tile() const { return Index{sizes_.points} * sizes_.points; }
    Index get_outputs_per_tile() const { return Index{sizes_.outputs} * sizes_.outputs; }
    Index get_plane_count() const { return Index{sizes_.weights} * sizes_.weights; }
    // The maximum number of points of one tile in one plane.
    Index get_points_per_plane() const {
        const Index shared_points = sizes_.points - sizes_.weights + 1;
        return shared_points * shared_points;
    }
    // Summed over all tiles.
    Index count_live_points() const { return desc_.window.batch * y_.live_points * x_.live_points; }

    // The number of batches of about `tiles_per_batch` tiles, and the tiles of batch `index`.
    Index count_batches(Index tiles_per_batch) const;
    IndexRange get_batch_tiles(Index index, Index batch_count) const;
    TileBatch make_batch(IndexRange tiles) const;
    // Calls visit(tile, points) for each tile of `batch`; the points are rows of `matrix`.
    void for_each_tile(const TileBatch& batch, float* matrix, Index row_stride,
                       FunctionRef<const Tile&, const Grid&> visit) const;

    // The pixels of `tile` in the source or destination images. Pixels outside the image are null.
    void find_inputs(const Tile& tile, float* images, Grid& pixels) const;
    void find_outputs(const Tile& tile, float* images, Grid& pixels) const;

    // The rows of pixels that `tiles` cover.
    PrefetchRange get_input_rows(IndexRange tiles, const float* images) const;
    PrefetchRange get_output_rows(IndexRange tiles, const float* images) const;

private:
    Tile get_tile(Index index) const;
    Tile get_next_tile(Tile tile) const;
    Index count_preceding_live_points(const Tile& tile, int point_row, int point_column) const;

    ConvolutionDescriptor desc_;
    const SchemeSizes& sizes_;
    TileAxis y_, x_;
};

}  // namespace rung::cpu
