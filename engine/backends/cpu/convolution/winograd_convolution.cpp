// A convolution by Winograd's algorithm (simd/winograd_schemes.h), in three stages:
//
//     V = B' d B          for each tile d of the input
//     M = V U             a GEMM for each plane, with U = G g G' packed beforehand
//     y = A' M A          for each tile of the output
//
// One thread runs all three stages on a batch of tiles, so V and M stay in its caches. They share a
// buffer: M lags V by one plane, and overwrites rows that have just been read.
#include "engine/backends/cpu/convolution/gemm_stages.h"
#include "engine/backends/cpu/convolution/tiling.h"

namespace rung::cpu {
namespace {

// Each batch streams all of U, so a larger U is amortized over more tiles.
constexpr Index small_batch_tiles = 28, large_batch_tiles = 64;
constexpr Index max_small_batch_weights = Index{128} * 128;

class WinogradConvolution : public ConvolutionPrimitive {
public:
    WinogradConvolution(const CpuContext& context, const ConvolutionDescriptor& desc,
                        WinogradScheme scheme)
        : context_(context),
          desc_(desc),
          packer_(context, desc),
          tiling_(desc, scheme),
          transforms_(context.simd.winograd[static_cast<int>(scheme)]) {
        const Index depth = desc.src.channels, columns = desc.dst.channels;
        batches_ = tiling_.count_batches(
            depth * columns <= max_small_batch_weights ? small_batch_tiles : large_batch_tiles);
        sums_ = PartialSums(layout, std::min(batches_, PartialSums::max_parts), columns);

        // If U is larger than V, it is faster to partition U and recompute all of V in each thread.
        const Index items =
            tiling_.get_tile_count() < columns / 2 ? 1 : sums_.get_partition_count();
        const Index blocks = choose_partition_count(context, items, columns / cache_line_floats);
        block_columns_ =
            round_up(ceil_div(columns, blocks), std::max(packer_.panel_width, cache_line_floats));
        blocks_ = ceil_div(columns, block_columns_);

        Index tiles = 0;
        for (Index i = 0; i < batches_; ++i) {
            tiles = std::max(tiles, tiling_.get_batch_tiles(i, batches_).size());
        }
        stride_ = pad_stride(std::max(depth, block_columns_));
        lag_ = tiles * tiling_.get_points_per_plane() * stride_;
        points_ =
            thread_layout.reserve_array(lag_ + tiles * tiling_.get_points_per_tile() * stride_);
    }

    Index get_packed_size() const override { return get_packed_offset(blocks_, 0); }

    void pack_weights(const float* weights, float* packed) const override {
        packer_.for_each_block(
            [&](IndexRange rows, Index panel) { pack_block(weights, rows, panel, packed); });
    }

    void run_convolution(const ConvolutionArguments& args) const override {
        const EpilogueRunner runner(context_, args, sums_);
        const bool prefetches_dst = blocks_ == 1 && args.epilogue.residual != args.dst;
        const Index parts = sums_.get_partition_count();
        context_.parallel_for(blocks_ * parts, [&](Index item, int worker) {
            const Index block = item / parts, part = item % parts;
            const IndexRange batches = get_subrange(batches_, part, parts);
            float *m = points_.get_pointer(args.buffers[worker]), *v = m + lag_;
            for (Index i = batches.first; i < batches.end; ++i) {
                const TileBatch batch = tiling_.make_batch(tiling_.get_batch_tiles(i, batches_));
                const IndexRange next = tiling_.get_batch_tiles((i + 1) % batches_, batches_);
                transform_inputs(args.src, batch, v);
                multiply_planes(
                    args, batch, block, v, m,
                    {tiling_.get_input_rows(next, args.src),
                     tiling_.get_output_rows(batch.tiles, prefetches_dst ? args.dst : nullptr),
                     tiling_.get_output_rows(batch.tiles, args.epilogue.residual)});
                transform_outputs(args, batch, block, m, runner, part);
            }
        });
        runner.merge_sums();
    }

private:
    IndexRange get_channels(Index block) const {
        return get_block(desc_.dst.channels, block, block_columns_);
    }

    // U is [block][plane][panel][src channel][column of the panel], in access order.
    Index get_packed_offset(Index block, Index plane) const {
        return (block * tiling_.get_plane_count() + plane) *
               pad_stride(desc_.src.channels * block_columns_);
    }

    void pack_block(const float* weights, IndexRange rows, Index panel, float* packed) const {
        const Index area = get_kernel_area(desc_.window);
        const Index width = packer_.panel_width, column = panel * width;
        alignas(64) float block[max_kernel_area][pad_stride(WeightPacker::max_block_floats)];
        Grid src, dst;
        for (Index k = 0; k < area; ++k) {
            src[k] = block[k];
            packer_.pack_block(weights, desc_.is_forward ? k : area - 1 - k, rows, panel, src[k]);
        }
        const Index offset = column % block_columns_ * desc_.src.channels + rows.first * width;
        for (Index plane = 0; plane < tiling_.get_plane_count(); ++plane) {
            dst[plane] = packed + get_packed_offset(column / block_columns_, plane) + offset;
        }
        transforms_.transform_weights(src.data(), dst.data(), rows.size() * width);
    }

    void transform_inputs(const float* src, const TileBatch& batch, float* v) const {
        tiling_.for_each_tile(batch, v, stride_, [&](const Tile& tile, const Grid& points) {
            Grid pixels;
            tiling_.find_inputs(tile, const_cast<float*>(src), pixels);
            transforms_.transform_input(pixels.data(), points.data(), desc_.src.channels);
        });
    }

    // The GEMMs are compute-bound, so they also prefetch the pixels of the next transforms.
    void multiply_planes(const ConvolutionArguments& args, const TileBatch& batch, Index block,
                         const float* v, float* m,
                         const std::array<PrefetchRange, max_prefetch_ranges>& pixels) const {
        const Index depth = desc_.src.channels, width = packer_.panel_width;
        const Index planes = tiling_.get_plane_count();
        for (Index plane = 0; plane < planes; ++plane) {
            const IndexRange rows = batch.plane_rows[plane];
            if (rows.size() == 0) continue;
            context_.gemm.multiply_matrices(
                {.rows = rows.size(),
                 .columns = get_channels(block).size(),
                 .depth = desc_.used_channels,
                 .a = v + rows.first * stride_,
                 .a_row_stride = stride_,
                 .a_depth_stride = 1,
                 .b = args.packed_weights + get_packed_offset(block, plane),
                 .b_depth_stride = width,
                 .b_panel_stride = depth * width,
                 .c = m + rows.first * stride_,
                 .c_row_stride = stride_,
                 .prefetch = {split_prefetch_range(pixels[0], plane, planes),
                              split_prefetch_range(pixels[1], plane, planes),
                              split_prefetch_range(pixels[2], plane, planes)}});
        }
    }

    void transform_outputs(const ConvolutionArguments& args, const TileBatch& batch, Index block,
                           float* m, const EpilogueRunner& runner, Index part) const {
        const IndexRange columns = get_channels(block);
        float* images = args.dst + columns.first;
        const std::optional<Epilogue> epilogue = runner.get_epilogue(columns);
        tiling_.for_each_tile(batch, m, stride_, [&](const Tile& tile, const Grid& points) {
            Grid pixels;
            tiling_.find_outputs(tile, images, pixels);
            if (epilogue) {
                transforms_.transform_output_with_epilogue(points.data(), pixels.data(),
                                                           columns.size(), *epilogue, images);
            } else {
                transforms_.transform_output(points.data(), pixels.data(), columns.size());
            }
            if (args.sums == nullptr) return;
            Index offsets[Grid().size()];
            Index count = 0;
            for (Index i = 0; i < tiling_.get_outputs_per_tile(); ++i) {
                if (pixels[i] != nullptr) offsets[count++] = pixels[i] - images;
            }
            runner.add_sums(part, offsets, count, columns);
        });
    }

    CpuContext context_;
    ConvolutionDescriptor desc_;
    WeightPacker packer_;
    Tiling tiling_;
    const WinogradKernels& transforms_;
    Index batches_ = 0, blocks_ = 0, block_columns_ = 0;
    Index stride_ = 0;  // row stride of V and M
    Index lag_ = 0;     // offset of V from M
    ScratchpadLayout::Slot<float> points_;
    PartialSums sums_;
};

}  // namespace

std::unique_ptr<ConvolutionPrimitive> make_winograd_convolution(const CpuContext& context,
                                                                const ConvolutionDescriptor& desc,
                                                                WinogradScheme scheme) {
    return std::make_unique<WinogradConvolution>(context, desc, scheme);
}

}  // namespace rung::cpu
