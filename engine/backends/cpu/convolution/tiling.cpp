#include "engine/backends/cpu/convolution/tiling.h"

namespace rung::cpu {
namespace {

template <class S>
SchemeSizes get_sizes(const char* name) {
    SchemeSizes sizes = {name,           S::input.columns, S::input.rows,
                         S::output.rows, S::weights.rows,  S::tile_stride};
    for (int point = 0; point < sizes.points; ++point) {
        sizes.weight_index[point] = S::weight_index[point];
        for (int output = 0; output < sizes.outputs; ++output) {
            if (S::output.values[output][point] != 0)
                sizes.dependent_outputs[point].push_back(output);
        }
    }
    return sizes;
}

const SchemeSizes& get_scheme_sizes(WinogradScheme scheme) {
    static const SchemeSizes schemes[] = {
        get_sizes<F2x3>("2x2"),
        get_sizes<F4x3>("4x4"),
        get_sizes<F5x3>("5x5"),
        get_sizes<F6x3>("6x6"),
        get_sizes<F4x4>("stem"),
        get_sizes<Strided>("strided"),
        get_sizes<StridedGradient>("strided"),
    };
    return schemes[static_cast<int>(scheme)];
}

// The first tile starts `overhang` outputs before the edge of the image.
TileAxis make_shifted_axis(const SchemeSizes& sizes, Index size, Index padding, Index overhang) {
    TileAxis axis = {ceil_div(size, sizes.outputs),
                     -padding - overhang * sizes.tile_stride / sizes.outputs, -overhang};
    axis.fully_live = {0, axis.tiles};
    for (int point = 0; point < sizes.points; ++point) {
        const auto is_live_in = [&](Index tile) {
            return std::ranges::any_of(sizes.dependent_outputs[point], [&](int output) {
                const Index index = tile * sizes.outputs + output - overhang;
                return index >= 0 && index < size;
            });
        };
        const Index first = is_live_in(0) ? 0 : 1;
        const Index end = is_live_in(axis.tiles - 1) ? axis.tiles : axis.tiles - 1;
        axis.live[point] = {first, std::max(first, end)};
        axis.fully_live = {std::max(axis.fully_live.first, first),
                           std::min(axis.fully_live.end, end)};
        axis.live_points += axis.live[point].size();
    }
    return axis;
}

TileAxis select_axis(const ConvolutionDescriptor& desc, const SchemeSizes& sizes, Index size) {
    // The input gradient is a convolution with a flipped kernel and the complementary padding.
    const Window& window = desc.window;
    const Index padding = desc.is_forward ? window.padding : (2 - window.padding) / window.stride;
    TileAxis best = make_shifted_axis(sizes, size, padding, 0);
    for (Index overhang = 1; size + overhang <= best.tiles * sizes.outputs; ++overhang) {
        if (overhang * sizes.tile_stride % sizes.outputs != 0) continue;
        const TileAxis axis = make_shifted_axis(sizes, size, padding, overhang);
        if (axis.live_points < best.live_points) best = axis;
    }
    return best;
}

void find_tile_pixels(const ImageSize& size, float* images, Index image, Index top, Index left,
                      int extent, Grid& pixels) {
    const Index first = std::max<Index>(0, -left), end = std::min<Index>(extent, size.width - left);
    const bool inside = first == 0 && end == extent && top >= 0 && top + extent <= size.height;
    if (!inside) std::fill_n(pixels.begin(), extent * extent, nullptr);
    for (Index y = std::max<Index>(0, -top); y < std::min<Index>(extent, size.height - top); ++y) {
        const Index row = size.get_offset(image, top + y, left);
        for (Index x = first; x < end; ++x)
            pixels[y * extent + x] = images + (row + x * size.channels);
    }
}

// `first_tile_rows` are the rows of pixels that tile row 0 covers.
PrefetchRange get_row_range(const ImageSize& size, const float* images, const Tile& first,
                            const Tile& last, IndexRange first_tile_rows, Index tile_stride) {
    if (images == nullptr) return {};
    const auto get_offset = [&](const Tile& tile, Index row) {
        return size.get_offset(tile.image,
                               std::clamp<Index>(tile.row * tile_stride + row, 0, size.height), 0);
    };
    const Index start = get_offset(first, first_tile_rows.first);
    return {images + start, get_offset(last, first_tile_rows.end) - start};
}

}  // namespace

Tiling::Tiling(const ConvolutionDescriptor& desc, WinogradScheme scheme)
    : desc_(desc),
      sizes_(get_scheme_sizes(scheme)),
      y_(select_axis(desc, sizes_, desc.dst.height)),
      x_(select_axis(desc, sizes_, desc.dst.width)) {}

Tile Tiling::get_tile(Index index) const {
    return {index / x_.tiles / y_.tiles, index / x_.tiles % y_.tiles, index % x_.tiles};
}

Tile Tiling::get_next_tile(Tile tile) const {
    if (tile.column + 1 < x_.tiles) return {tile.image, tile.row, tile.column + 1};
    return tile.row + 1 < y_.tiles ? Tile{tile.image, tile.row + 1, 0} : Tile{tile.image + 1};
}

Index Tiling::count_preceding_live_points(const Tile& tile, int point_row, int point_column) const {
    const IndexRange rows = y_.live[point_row], columns = x_.live[point_column];
    const auto count_below = [](IndexRange range, Index index) {
        return std::clamp(index, range.first, range.end) - range.first;
    };
    return (tile.image * rows.size() + count_below(rows, tile.row)) * columns.size() +
           (rows.contains(tile.row) ? count_below(columns, tile.column) : 0);
}

Index Tiling::count_batches(Index tiles_per_batch) const {
    const Index row_aligned = tiles_per_batch / x_.tiles * x_.tiles;
    const Index count = ceil_div(get_tile_count(), row_aligned > 0 ? row_aligned : tiles_per_batch);
    // An even count balances better across threads.
    return count > 1 ? round_up(count, 2) : 1;
}

// Uses whole rows of tiles where possible, since they cover contiguous memory.
IndexRange Tiling::get_batch_tiles(Index index, Index batch_count) const {
    const Index unit = batch_count * x_.tiles <= get_tile_count() ? x_.tiles : 1;
    const IndexRange units = get_subrange(get_tile_count() / unit, index, batch_count);
    return {units.first * unit, units.end * unit};
}

TileBatch Tiling::make_batch(IndexRange tiles) const {
    const Tile first = get_tile(tiles.first), end = get_tile(tiles.end);
    TileBatch batch = {tiles};
    const auto get_plane = [&](int i, int j) -> IndexRange& {
        return batch.plane_rows[sizes_.weight_index[i] * sizes_.weights + sizes_.weight_index[j]];
    };
    for (int i = 0; i < sizes_.points; ++i) {
        for (int j = 0; j < sizes_.points; ++j) {
            batch.first_rows[i * sizes_.points + j] = get_plane(i, j).end;
            get_plane(i, j).end +=
                count_preceding_live_points(end, i, j) - count_preceding_live_points(first, i, j);
        }
    }
    // Each plane starts at row 0 up to here. A prefix sum makes the planes consecutive.
    for (Index plane = 1; plane < get_plane_count(); ++plane) {
        batch.plane_rows[plane].first = batch.plane_rows[plane - 1].end;
        batch.plane_rows[plane].end += batch.plane_rows[plane].first;
    }
    for (int i = 0; i < sizes_.points; ++i) {
        for (int j = 0; j < sizes_.points; ++j) {
            batch.first_rows[i * sizes_.points + j] += get_plane(i, j).first;
        }
    }
    return batch;
}

void Tiling::for_each_tile(const TileBatch& batch, float* matrix, Index row_stride,
                           FunctionRef<const Tile&, const Grid&> visit) const {
    const int extent = sizes_.points;
    const IndexRange tiles = batch.tiles;
    Tile tile = get_tile(tiles.first);
    Grid next, points;
    for (int point = 0; point < extent * extent; ++point) {
        next[point] = matrix + batch.first_rows[point] * row_stride;
    }
    for (Index count = tiles.size(); count > 0; --count, tile = get_next_tile(tile)) {
        if (y_.fully_live.contains(tile.row) && x_.fully_live.contains(tile.column)) {
            visit(tile, next);
            for (int point = 0; point < extent * extent; ++point) next[point] += row_stride;
            continue;
        }
        points = next;
        for (int i = 0; i < extent; ++i) {
            if (!y_.live[i].contains(tile.row)) std::fill_n(&points[i * extent], extent, nullptr);
            if (x_.live[i].contains(tile.column)) continue;
            for (int row = 0; row < extent; ++row) points[row * extent + i] = nullptr;
        }
        visit(tile, points);
        for (int point = 0; point < extent * extent; ++point) {
            next[point] += points[point] != nullptr ? row_stride : 0;
        }
    }
}

PrefetchRange Tiling::get_input_rows(IndexRange tiles, const float* images) const {
    if (tiles.size() < x_.tiles) return {};
    return get_row_range(desc_.src, images, get_tile(tiles.first), get_tile(tiles.end - 1),
                         {y_.first_input, y_.first_input + sizes_.inputs}, sizes_.tile_stride);
}

PrefetchRange Tiling::get_output_rows(IndexRange tiles, const float* images) const {
    if (tiles.size() < x_.tiles) return {};
    return get_row_range(desc_.dst, images, get_tile(tiles.first), get_tile(tiles.end - 1),
                         {y_.first_output, y_.first_output + sizes_.outputs}, sizes_.outputs);
}

void Tiling::find_inputs(const Tile& tile, float* images, Grid& pixels) const {
    find_tile_pixels(desc_.src, images, tile.image, y_.first_input + tile.row * sizes_.tile_stride,
                     x_.first_input + tile.column * sizes_.tile_stride, sizes_.inputs, pixels);
}

void Tiling::find_outputs(const Tile& tile, float* images, Grid& pixels) const {
    find_tile_pixels(desc_.dst, images, tile.image, y_.first_output + tile.row * sizes_.outputs,
                     x_.first_output + tile.column * sizes_.outputs, sizes_.outputs, pixels);
}

}  // namespace rung::cpu
