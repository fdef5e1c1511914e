// The stem's fused batch norm, ReLU and max pooling, and global average pooling.
#include "engine/ops/pooling.h"

#include "engine/backends/cuda/channel_tiles.cuh"
#include "engine/backends/cuda/kernels.h"
#include "engine/backends/fusions/norm_pool.h"

namespace rung::cuda {
namespace {

using PoolGradient = BatchNormMaxPoolInputGradient;

constexpr int size = stem_pool_size, stride = stem_pool_stride, padding = stem_pool_padding;
constexpr int pool_threads = 128;

#define RUNG_POOL_KERNEL __global__ __launch_bounds__(pool_threads, 6)

// A block processes one row of one pooled image, and a thread one pack of channels.
template <int width>
struct PooledRow {
    int in_height, in_width, out_height, out_width, channels;

    static constexpr int threads_x = tile_channels / width;
    static constexpr int column_step = pool_threads / threads_x;

    __device__ int get_channel() const {
        return blockIdx.y * tile_channels + threadIdx.x % threads_x * width;
    }
    __device__ int get_output_row() const { return blockIdx.x % out_height; }
    __device__ int get_first_output_column() const { return threadIdx.x / threads_x; }
    __device__ bool has_input(int y, int x) const {
        return (y >= 0) & (y < in_height) & (x >= 0) & (x < in_width);
    }
    __device__ Index get_input_index(int y, int x) const {
        return get_clamped_index(y, x, in_height, in_width);
    }
    __device__ Index get_output_index(int y, int x) const {
        return get_clamped_index(y, x, out_height, out_width);
    }

private:
    // Coordinates are clamped to the image, so loads need no branch and are issued together.
    __device__ Index get_clamped_index(int y, int x, int height, int columns) const {
        const int pixel = min(max(y, 0), height - 1) * columns + min(max(x, 0), columns - 1);
        return (Index{blockIdx.x / out_height} * height * columns + pixel) * channels +
               get_channel();
    }
};

template <class T, int width>
RUNG_POOL_KERNEL void apply_batch_norm_max_pool(const KernelArguments args,
                                                const PooledRow<width> row) {
    using Values = Pack<T, width>;
    if (row.get_channel() >= row.channels) return;
    const NormPack<width> norm(args, row.get_channel(), row.channels);
    for (int x = row.get_first_output_column(); x < row.out_width; x += row.column_step) {
        const int top = row.get_output_row() * stride - padding, left = x * stride - padding;
        Values window[size * size];
#pragma unroll
        for (int offset = 0; offset < size * size; ++offset) {
            const Index index = row.get_input_index(top + offset / size, left + offset % size);
            window[offset] = Values::load_pack(args[BatchNormMaxPool::x], index);
        }
        Values maxima, selected_x;
        Pack<std::uint8_t, width> indices;
#pragma unroll
        for (int i = 0; i < width; ++i) {
            float max_value = -1;  // below any ReLU output
            float selected = 0;
            int argmax = 0;
#pragma unroll
            for (int offset = 0; offset < size * size; ++offset) {
                // Rounded to T first, so that ties resolve as in the unfused ops.
                const float y = static_cast<float>(
                    static_cast<T>(relu_propagate_nan(norm.normalize_input(i, window[offset][i]))));
                const bool is_new_max =
                    row.has_input(top + offset / size, left + offset % size) & !(y <= max_value);
                max_value = is_new_max ? y : max_value;
                selected = is_new_max ? window[offset][i] : selected;
                argmax = is_new_max ? offset : argmax;
            }
            maxima.set_lane(i, max_value);
            selected_x.set_lane(i, selected);
            indices.values[i] = argmax;
        }
        const Index index = row.get_output_index(row.get_output_row(), x);
        maxima.store_pack(args[BatchNormMaxPool::y], index);
        if (args[BatchNormMaxPool::indices].data == nullptr) continue;
        indices.store_pack(args[BatchNormMaxPool::indices], index);
        selected_x.store_pack(args[BatchNormMaxPool::selected_x], index);
    }
}

// A thread processes the 2x2 input pixels that start at (2y, 2x). Only the 2x2 windows that start
// at (y, x) can have selected one of them.
template <class T, int width>
RUNG_POOL_KERNEL void compute_pooled_input_gradient(const KernelArguments args,
                                                    const PooledRow<width> row,
                                                    double inverse_count) {
    using Values = Pack<T, width>;
    using Indices = Pack<std::uint8_t, width>;
    if (row.get_channel() >= row.channels) return;
    const NormGradientPack<width> norm(args, row.get_channel(), row.channels, inverse_count, true);
    const int y = row.get_output_row();
    for (int x = row.get_first_output_column(); x < row.out_width; x += row.column_step) {
        Values inputs[4], pooled_dy[4];
        Indices indices[4];
#pragma unroll
        for (int corner = 0; corner < 4; ++corner) {
            const int down = corner / 2, right = corner % 2;
            const Index input = row.get_input_index(stride * y + down, stride * x + right);
            const Index output = row.get_output_index(y + down, x + right);
            inputs[corner] = Values::load_pack(args[PoolGradient::x], input);
            pooled_dy[corner] = Values::load_pack(args[PoolGradient::dy], output);
            indices[corner] = Indices::load_pack(args[PoolGradient::indices], output);
        }
#pragma unroll
        for (int corner = 0; corner < 4; ++corner) {
            const int down = corner / 2, right = corner % 2;
            if (!row.has_input(stride * y + down, stride * x + right)) continue;
            Values dx;
#pragma unroll
            for (int i = 0; i < width; ++i) {
                float dy = 0;
#pragma unroll
                for (int window = 0; window < 4; ++window) {
                    const int ky = down + padding - stride * (window / 2);
                    const int kx = right + padding - stride * (window % 2);
                    if (ky < 0 || kx < 0) continue;
                    const bool exists =
                        (y + window / 2 < row.out_height) & (x + window % 2 < row.out_width);
                    const bool is_selected = indices[window].values[i] == ky * size + kx;
                    dy += exists & is_selected ? pooled_dy[window][i] : 0;
                }
                dx.set_lane(i, norm.compute_input_gradient_element(i, inputs[corner][i], dy));
            }
            dx.store_pack(args[PoolGradient::dx],
                          row.get_input_index(stride * y + down, stride * x + right));
        }
    }
}

template <class T, int max_width>
struct StemKernels {
    // With 8 channels per thread, register usage would limit occupancy.
    static constexpr int width = max_width < 4 ? max_width : 4;

    static Kernel create_row_kernel(auto function, const Window& w, Device& device,
                                    auto... extras) {
        const dim3 grid(w.batch * w.out_height, ceil_div(w.in_channels, tile_channels));
        const PooledRow<width> row(w.in_height, w.in_width, w.out_height, w.out_width,
                                   w.in_channels);
        return {[=, &device](const KernelArguments& args) {
            function<<<grid, pool_threads, 0, device.get_stream()>>>(args, row, extras...);
        }};
    }

    static Kernel create_kernel(const BatchNormMaxPool& op, Device& device) {
        return create_row_kernel(apply_batch_norm_max_pool<T, width>, op.window, device);
    }
    static Kernel create_kernel(const PoolGradient& op, Device& device) {
        return create_row_kernel(compute_pooled_input_gradient<T, width>, op.window, device,
                                 op.get_inverse_count());
    }
};

template <class T, int width>
struct GlobalMeanKernels {
    using Values = Pack<T, width>;

    static Kernel create_kernel(const AveragePool& op, Device& device) {
        const int pixels = op.window.in_height * op.window.in_width;
        const int channels = op.window.in_channels;
        const Index packs = op.window.batch * channels / width;
        return DeviceLoop{device}(packs, [=] __device__(const KernelArguments& args, Index pack) {
            const Index first =
                pack * width / channels * pixels * channels + pack * width % channels;
            float totals[width] = {};
#pragma unroll 16
            for (int pixel = 0; pixel < pixels; ++pixel) {
                const Values x =
                    Values::load_pack(args[AveragePool::x], first + Index{pixel} * channels);
                for (int i = 0; i < width; ++i) totals[i] += x[i];
            }
            Values mean;
            for (int i = 0; i < width; ++i) mean.set_lane(i, totals[i] / pixels);
            mean.store_pack(args[AveragePool::y], pack * width);
        });
    }

    static Kernel create_kernel(const AveragePoolGradient& op, Device& device) {
        const int pixels = op.window.in_height * op.window.in_width;
        const int channels = op.window.in_channels;
        const Index packs = op.window.batch * pixels * channels / width;
        return DeviceLoop{device}(packs, [=] __device__(const KernelArguments& args, Index pack) {
            const Index image = pack * width / channels / pixels;
            Values dx = Values::load_pack(args[AveragePoolGradient::dy],
                                          image * channels + pack * width % channels);
            for (int i = 0; i < width; ++i) dx.set_lane(i, dx[i] / pixels);
            dx.store_pack(args[AveragePoolGradient::dx], pack * width);
        });
    }
};

}  // namespace

void register_pooling_kernels(KernelRegistry& registry, Device& device) {
    const auto create_stem_kernel = [&device](const auto& op, const Node& node) {
        const DType dtype = node.get_dispatch_dtype();
        return dispatch_pack_type<StemKernels>(dtype, op.window.in_channels, op, device);
    };
    register_kernels<BatchNormMaxPool, PoolGradient>(registry, "stem_rows", create_stem_kernel);
    const auto create_mean_kernel = [&device](const auto& op, const Node& node) {
        const Window& w = op.window;
        if (w.kernel_height != w.in_height || w.kernel_width != w.in_width || w.padding != 0)
            return Kernel();
        const DType dtype = node.get_dispatch_dtype();
        return dispatch_pack_type<GlobalMeanKernels>(dtype, w.in_channels, op, device);
    };
    register_kernels<AveragePool, AveragePoolGradient>(registry, "global_mean", create_mean_kernel);
}

}  // namespace rung::cuda
