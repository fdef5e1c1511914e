// The weight gradient, by the transpose of Winograd's algorithm:
//
//     dweights = G' [sum over tiles of (A dy A') * (B' x B)] G
//
// For each plane, the sum over a batch of tiles is the GEMM dU = Y' V. It is computed for one block
// of weights at a time, which is transformed back while it is in cache.
//
// A large layer is partitioned across threads by channel. A small layer has many tiles instead:
// they are split into slices, by shape alone, and the partial results are added in order.
#include <bit>

#include "engine/backends/cpu/convolution/gemm_stages.h"
#include "engine/backends/cpu/convolution/tiling.h"

namespace rung::cpu {
namespace {

constexpr Index batch_tiles = 128;
constexpr Index block_outputs = 128, block_inputs = 64;

// Limited to 5 MiB of partial results, and a power of two, which most thread counts divide.
Index count_slices(Index tiles, Index weights) {
    constexpr Index max_slices = 16, max_floats = Index{5} << 18;
    const Index limit = std::min({max_slices, max_floats / weights, tiles / batch_tiles});
    return static_cast<Index>(std::bit_floor<std::uint64_t>(std::max<Index>(limit, 1)));
}

class WinogradWeightGradient : public ScratchpadRequirements {
public:
    WinogradWeightGradient(const CpuContext& context, const Window& window, WinogradScheme scheme)
        : context_(context),
          window_(window),
          tiling_({window, Direction::forward}, scheme),
          transforms_(context.simd.winograd[static_cast<int>(scheme)]),
          weight_count_(window.get_weight_shape().get_element_count()),
          slices_(count_slices(tiling_.get_tile_count(), weight_count_)),
          parts_(window.out_channels, window.in_channels,
                 choose_partition_count(context, slices_,
                                        window.in_channels / cache_line_floats *
                                            window.out_channels / cache_line_floats)) {
        const Index rows =
            std::min(batch_tiles, tiling_.get_tile_count()) * tiling_.get_points_per_tile();
        v_ = thread_layout.reserve_array(rows * v_stride_);
        y_ = thread_layout.reserve_array(rows * y_stride_);
        du_ = thread_layout.reserve_array(tiling_.get_plane_count() * plane_stride);
        if (slices_ > 1) partials_ = layout.reserve_array(weight_count_ * slices_);
    }

    void operator()(const WeightGradientArguments& args) const {
        float* partials = slices_ > 1 ? partials_.get_pointer(args.scratchpad) : args.dweights;
        const Index part_count = parts_.get_partition_count();
        context_.parallel_for(slices_ * part_count, [&](Index item, int worker) {
            const Index slice = item / part_count, part = item % part_count;
            const Job job = {args, parts_.get_rows(part), parts_.get_columns(part),
                             partials + slice * weight_count_, args.buffers[worker]};
            sum_tiles(job, get_subrange(tiling_.get_tile_count(), slice, slices_));
        });
        if (slices_ == 1) return;
        context_.parallel_for_rows(weight_count_, slices_, [&](IndexRange range) {
            context_.simd.copy.sum_arrays(partials + range.first, weight_count_, slices_,
                                          args.dweights + range.first, range.size());
        });
    }

private:
    static constexpr Index plane_stride = pad_stride(block_outputs * block_inputs);

    // The channels of one work item, and its thread's scratchpad.
    struct Job {
        const WeightGradientArguments& args;
        IndexRange outputs, inputs;
        float* dweights;
        std::byte* buffer;
    };

    // If the layer is a single block, dU accumulates over all batches, so they can be smaller, and
    // is transformed back once. Otherwise dweights accumulates.
    void sum_tiles(const Job& job, IndexRange tiles) const {
        const bool accumulates_du =
            window_.out_channels <= block_outputs && window_.in_channels <= block_inputs;
        const Index batches = ceil_div(tiles.size(), batch_tiles / (accumulates_du ? 2 : 1));
        const Index x_blocks = ceil_div(job.inputs.size(), block_inputs);
        const Index blocks = ceil_div(job.outputs.size(), block_outputs) * x_blocks;
        for (Index index = 0; index < batches; ++index) {
            const TileBatch batch = tiling_.make_batch(tiles.get_subrange(index, batches));
            transform_tiles(job, batch);
            for (Index block = 0; block < blocks; ++block) {
                const IndexRange outputs = job.outputs.get_block(block / x_blocks, block_outputs);
                const IndexRange inputs = job.inputs.get_block(block % x_blocks, block_inputs);
                multiply_planes(job, batch, outputs, inputs, accumulates_du && index > 0);
                if (!accumulates_du) transform_weight_gradient(job, outputs, inputs, index > 0);
            }
        }
        if (accumulates_du) transform_weight_gradient(job, job.outputs, job.inputs, false);
    }

    void transform_tiles(const Job& job, const TileBatch& batch) const {
        float *v = v_.get_pointer(job.buffer), *y = y_.get_pointer(job.buffer);
        Grid pixels;
        tiling_.for_each_tile(batch, v, v_stride_, [&](const Tile& tile, const Grid& points) {
            tiling_.find_inputs(tile, job.args.x + job.inputs.first, pixels);
            transforms_.transform_input(pixels.data(), points.data(), job.inputs.size());
        });
        tiling_.for_each_tile(batch, y, y_stride_, [&](const Tile& tile, const Grid& points) {
            tiling_.find_outputs(tile, job.args.dy + job.outputs.first, pixels);
            transforms_.transform_output_gradient(pixels.data(), points.data(), job.outputs.size());
        });
    }

    void multiply_planes(const Job& job, const TileBatch& batch, IndexRange outputs,
                         IndexRange inputs, bool accumulate) const {
        const float* v = v_.get_pointer(job.buffer) + (inputs.first - job.inputs.first);
        const float* y = y_.get_pointer(job.buffer) + (outputs.first - job.outputs.first);
        for (Index plane = 0; plane < tiling_.get_plane_count(); ++plane) {
            const IndexRange rows = batch.plane_rows[plane];
            float* du = du_.get_pointer(job.buffer) + plane * plane_stride;
            if (rows.size() == 0 && !accumulate) std::fill_n(du, plane_stride, 0.0F);
            // With several points per plane, the GEMM depth would exceed the L1 capacity.
            const Index chunks = ceil_div(rows.size(), batch_tiles);
            for (Index chunk = 0; chunk < chunks; ++chunk) {
                const IndexRange depth = rows.get_subrange(chunk, chunks);
                context_.gemm.multiply_matrices({.rows = outputs.size(),
                                                 .columns = inputs.size(),
                                                 .depth = depth.size(),
                                                 .a = y + depth.first * y_stride_,
                                                 .a_row_stride = 1,
                                                 .a_depth_stride = y_stride_,
                                                 .b = v + depth.first * v_stride_,
                                                 .b_depth_stride = v_stride_,
                                                 .b_panel_stride = context_.gemm.panel_width,
                                                 .c = du,
                                                 .c_row_stride = inputs.size(),
                                                 .accumulate = accumulate || chunk > 0,
                                                 .next_a = {y + depth.end * y_stride_, y_stride_},
                                                 .next_b = {v + depth.end * v_stride_, v_stride_}});
            }
        }
    }

    void transform_weight_gradient(const Job& job, IndexRange outputs, IndexRange inputs,
                                   bool accumulate) const {
        const Index area = get_kernel_area(window_), channels = window_.in_channels;
        alignas(64) float increment[max_kernel_area][block_inputs];
        Index offsets[max_kernel_area];
        float* du = du_.get_pointer(job.buffer);
        Grid src, dst;
        for (Index row = 0; row < outputs.size(); ++row) {
            float* target = job.dweights + (outputs.first + row) * area * channels + inputs.first;
            for (Index plane = 0; plane < tiling_.get_plane_count(); ++plane) {
                src[plane] = du + plane * plane_stride + row * inputs.size();
            }
            for (Index k = 0; k < area; ++k) {
                offsets[k] = k * channels;
                dst[k] = accumulate ? increment[k] : target + offsets[k];
            }
            transforms_.transform_weight_gradient(src.data(), dst.data(), inputs.size());
            if (!accumulate) continue;
            context_.simd.copy.apply_epilogue(increment[0], block_inputs, {.residual = target},
                                              {target, offsets, area, inputs.size()});
        }
    }

    CpuContext context_;
    Window window_;
    Tiling tiling_;
    const WinogradKernels& transforms_;
    Index weight_count_, slices_;
    MatrixPartition parts_;
    Index v_stride_ = pad_stride(parts_.get_max_columns());
    Index y_stride_ = pad_stride(parts_.get_max_rows());
    ScratchpadLayout::Slot<float> v_, y_, du_, partials_;
};

}  // namespace

Kernel make_winograd_weight_gradient(const CpuContext& context, const Window& window,
                                     WinogradScheme scheme) {
    return make_gradient_kernel(context, WinogradWeightGradient(context, window, scheme));
}

}  // namespace rung::cpu
