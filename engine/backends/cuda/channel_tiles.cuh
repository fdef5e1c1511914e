// The tiling of a [rows, channels] tensor for batch norm. A block processes 64 channels of a subset
// of the rows. A thread processes one pack of channels, whose coefficients stay in registers.
#pragma once

#include "engine/backends/cuda/launch.cuh"
#include "engine/ops/batch_norm.h"

namespace rung::cuda {

constexpr int tile_channels = 64;
constexpr int tile_threads = 256;
constexpr int blocks_per_processor = 2;

template <int width>
struct Tile {
    static constexpr int threads_x = tile_channels / width;
    static constexpr int threads_y = tile_threads / threads_x;

    Index rows;
    int channels;

    explicit Tile(const Shape& shape)
        : rows(shape.get_element_count() / shape[-1]), channels(static_cast<int>(shape[-1])) {}

    // As many blocks as can be resident, unless a thread would get fewer than `min_rows` rows.
    dim3 get_grid(const Device& device, int min_rows) const {
        const Index columns = ceil_div(channels, tile_channels);
        const Index resident = device.get_properties().multiProcessorCount * blocks_per_processor;
        const Index row_blocks =
            std::min(std::max<Index>(resident / columns, 1), ceil_div(rows, threads_y * min_rows));
        return {static_cast<unsigned>(columns), static_cast<unsigned>(row_blocks)};
    }

    __device__ int get_channel() const {
        return blockIdx.x * tile_channels + threadIdx.x % threads_x * width;
    }
    __device__ bool is_in_bounds() const { return get_channel() < channels; }

    // Calls consume(load(first), first) for the first element of each of this thread's packs.
    // `in_flight` loads are issued before the first is consumed, to hide latency. A second pass
    // over a tensor runs `backwards`, to start with the data that is still in cache.
    template <int in_flight, bool backwards = false, class Load, class Consume>
    __device__ void for_each_pack(Load load, Consume consume) const {
        const Index step = Index{gridDim.y} * threads_y * channels;
        const Index end = rows * channels;
        const Index start = (Index{blockIdx.y} * threads_y + threadIdx.x / threads_x) * channels;
        const auto get_first_index = [&](Index offset) {
            return (backwards ? end - channels - offset : offset) + get_channel();
        };
        for (Index offset = start; offset < end; offset += in_flight * step) {
            decltype(load(0)) loaded[in_flight];
#pragma unroll
            for (int i = 0; i < in_flight; ++i) {
                if (offset + i * step < end) loaded[i] = load(get_first_index(offset + i * step));
            }
#pragma unroll
            for (int i = 0; i < in_flight; ++i) {
                if (offset + i * step < end) consume(loaded[i], get_first_index(offset + i * step));
            }
        }
    }
};

// Two sums per channel over all blocks. Each block writes partial sums to the scratchpad, and the
// last block to finish adds them in a fixed order, so the result is deterministic.
class ChannelTotals {
public:
    static constexpr int columns = 2 * tile_channels;

    static Index get_scratchpad_bytes(dim3 grid) {
        return Index{grid.x} * grid.y * columns * sizeof(float);
    }
    static Index get_counter_bytes(dim3 grid) { return Index{grid.x} * sizeof(unsigned); }

    // Calls store_totals(channel, first total, second total) once per channel. All threads of the
    // block must call it. `counters` is zero on entry and on exit.
    template <int width, class StoreTotals>
    __device__ static void reduce_channels(const Tile<width>& tile, const float (&first)[width],
                                           const float (&second)[width], std::byte* scratchpad,
                                           unsigned* counters, StoreTotals store_totals) {
        __shared__ __align__(16) float partials[Tile<width>::threads_y * columns];
        __shared__ bool is_last;
        float* thread_sums =
            partials + threadIdx.x / tile.threads_x * columns + tile.get_channel() % tile_channels;
        for (int i = 0; i < width; ++i) {
            thread_sums[i] = first[i];
            thread_sums[tile_channels + i] = second[i];
        }
        __syncthreads();
        const double* totals = sum_rows(partials, tile.threads_y);

        if (gridDim.y > 1) {
            float* blocks = reinterpret_cast<float*>(scratchpad) + blockIdx.x * gridDim.y * columns;
            if (threadIdx.x < columns)
                blocks[blockIdx.y * columns + threadIdx.x] = totals[threadIdx.x];
            __threadfence();
            __syncthreads();
            if (threadIdx.x == 0)
                is_last = atomicInc(counters + blockIdx.x, gridDim.y - 1) == gridDim.y - 1;
            __syncthreads();
            if (!is_last) return;
            __threadfence();
            totals = sum_rows(blocks, gridDim.y);
        }
        const int channel = blockIdx.x * tile_channels + threadIdx.x;
        if (threadIdx.x < tile_channels && channel < tile.channels) {
            store_totals(channel, totals[threadIdx.x], totals[tile_channels + threadIdx.x]);
        }
    }

private:
    // The column sums of a [count, columns] table, in shared memory.
    __device__ static const double* sum_rows(const float* partials, int count) {
        constexpr int quads = columns / 4;
        constexpr int groups = tile_threads / quads;
        __shared__ float4 group_sums[groups][quads];
        __shared__ double totals[columns];
        float4 sum = {0, 0, 0, 0};
#pragma unroll 16
        for (int row = threadIdx.x / quads; row < count; row += groups) {
            const float4 next =
                reinterpret_cast<const float4*>(partials)[row * quads + threadIdx.x % quads];
            sum = {sum.x + next.x, sum.y + next.y, sum.z + next.z, sum.w + next.w};
        }
        group_sums[threadIdx.x / quads][threadIdx.x % quads] = sum;
        __syncthreads();
        if (threadIdx.x < columns) {
            double total = 0;
            for (const auto& group : group_sums)
                total += reinterpret_cast<const float*>(group)[threadIdx.x];
            totals[threadIdx.x] = total;
        }
        __syncthreads();
        return totals;
    }
};

// The coefficients of one pack of channels of a BatchNormOp.
template <int width>
struct NormPack {
    using Floats = Pack<float, width>;
    Floats mean, inverse_stddev, scale, beta;

    __device__ NormPack(const KernelArguments& args, int channel, int channels)
        : mean(Floats::load_pack(args[BatchNormOp::statistics], channel)),
          inverse_stddev(Floats::load_pack(args[BatchNormOp::statistics], channels + channel)),
          scale(Floats::load_pack(args[BatchNormOp::gamma], channel)),
          beta(Floats::load_pack(args[BatchNormOp::beta], channel)) {
        for (int i = 0; i < width; ++i) scale.values[i] *= inverse_stddev[i];
    }

    __device__ float subtract_mean(int i, float x) const { return x - mean[i]; }
    __device__ float normalize_input(int i, float x) const {
        return fmaf(subtract_mean(i, x), scale[i], beta[i]);
    }
};

// BatchNormInputGradient's formula for such a pack. The fused pooling op has the same `sums` slot.
template <int width>
struct NormGradientPack : NormPack<width> {
    float offset[width], slope[width];
    bool relu;

    __device__ NormGradientPack(const KernelArguments& args, int channel, int channels,
                                double inverse_count, bool relu)
        : NormPack<width>(args, channel, channels), relu(relu) {
        const double* sums = args[BatchNormInputGradient::sums].get_pointer<double>() + channel;
        for (int i = 0; i < width; ++i) {
            offset[i] = inverse_count * sums[i];
            slope[i] = inverse_count * sums[channels + i] * this->inverse_stddev[i];
        }
    }

    __device__ float compute_input_gradient_element(int i, float x, float dy) const {
        const float g = !relu || this->normalize_input(i, x) > 0 ? dy : 0;
        return this->scale[i] * (g - offset[i] - this->subtract_mean(i, x) * slope[i]);
    }
};

// fmaxf would map NaN to 0.
__device__ inline float relu_propagate_nan(float y) { return y < 0 ? 0 : y; }

}  // namespace rung::cuda
