// Pooling and image sampling, partitioned across threads by rows of pixels.
#include "engine/backends/cpu/kernels.h"
#include "engine/backends/fusions/norm_pool.h"
#include "engine/backends/reference/window_kernels.h"
#include "engine/ops/pooling.h"
#include "engine/ops/sample_images.h"

namespace rung::cpu {
namespace {

Index get_row_size(const Window& window) { return window.in_width * window.in_channels; }

Kernel make_max_pool_kernel(const CpuContext& context, const MaxPool& op, const Node& /*node*/) {
    const Window& w = op.window;
    const auto pool_row = [=](const KernelArguments& args, Index row) {
        context.simd.pooling.max_pool(w, row, nullptr, get_floats(args[MaxPool::x]),
                                      get_floats(args[MaxPool::y]),
                                      args[MaxPool::indices].get_pointer<std::uint8_t>(), nullptr);
    };
    return make_per_row_kernel(context, w.batch * w.out_height, get_row_size(w), pool_row);
}

Kernel make_unpool_kernel(const CpuContext& context, const PoolingOp& op, const Node& /*node*/) {
    using Slots = MaxPoolGradient;
    const Window& w = op.window;
    const auto unpool_row = [=](const KernelArguments& args, Index row) {
        context.simd.pooling.max_pool_gradient(w, row, get_floats(args[Slots::dy]),
                                               args[Slots::indices].get_pointer<std::uint8_t>(),
                                               get_floats(args[Slots::dx], row * get_row_size(w)));
    };
    return make_per_row_kernel(context, w.batch * w.in_height, get_row_size(w), unpool_row);
}

Kernel make_norm_pool_kernel(const CpuContext& context, const BatchNormMaxPool& op,
                             const Node& /*node*/) {
    const Window& w = op.window;
    const auto pool_row = [=](const KernelArguments& args, Index row) {
        const NormParameters norm = get_norm_parameters(args, w.in_channels, true);
        context.simd.pooling.max_pool(w, row, &norm, get_floats(args[op.x]), get_floats(args[op.y]),
                                      args[op.indices].get_pointer<std::uint8_t>(),
                                      get_floats(args[op.selected_x]));
    };
    return make_per_row_kernel(context, w.batch * w.out_height, get_row_size(w), pool_row);
}

// The pooling gradient is materialized one row at a time, in cache.
Kernel make_norm_unpool_kernel(const CpuContext& context, const BatchNormMaxPoolInputGradient& op,
                               const Node& /*node*/) {
    const Index channels = op.window.in_channels, row_size = get_row_size(op.window);
    const Index rows = op.window.batch * op.window.in_height;
    const Index chunk_count = context.count_row_chunks(rows, row_size);
    ScratchpadLayout layout;
    const auto means_slot = layout.reserve_array(2 * channels);
    const auto unpooled = layout.reserve_array(row_size, context.thread_count);
    const auto run_kernel = [=](const KernelArguments& args) {
        const NormParameters norm = get_norm_parameters(args, channels, true);
        const auto means = compute_gradient_means(args[op.sums], op.get_inverse_count(), channels,
                                                  means_slot.get_pointer(args.scratchpad));
        context.parallel_for(chunk_count, [&](Index index, int worker) {
            float* dy = unpooled.get_pointer(args.scratchpad, worker);
            const IndexRange chunk = get_subrange(rows, index, chunk_count);
            for (Index row = chunk.first; row < chunk.end; ++row) {
                context.simd.pooling.max_pool_gradient(op.window, row, get_floats(args[op.dy]),
                                                       args[op.indices].get_pointer<std::uint8_t>(),
                                                       dy);
                context.simd.norm.compute_input_gradient(
                    norm, means, get_floats(args[op.x], row * row_size), dy,
                    get_floats(args[op.dx], row * row_size), op.window.in_width);
            }
        });
    };
    return {run_kernel, layout.get_byte_count(), op.x};
}

bool is_global_window(const Window& window) {
    return window.kernel_height == window.in_height && window.kernel_width == window.in_width &&
           window.padding == 0;
}

void divide_floats(const float* src, Index count, Index divisor, float* dst) {
    std::transform(src, src + count, dst, [=](float x) { return x / static_cast<float>(divisor); });
}

// Only global pooling is vectorized. Other windows are summed in f64, on all threads.
Kernel make_average_kernel(const CpuContext& context, const AveragePool& op, const Node& node) {
    if (!is_global_window(op.window))
        return reference::make_kernel(op, node, make_threaded_loop(context));
    const Index channels = op.window.in_channels, pixels = op.window.in_height * op.window.in_width;
    const auto average_image = [=](const KernelArguments& args, Index image) {
        float* means = get_floats(args[AveragePool::y], image * channels);
        context.simd.copy.sum_arrays(get_floats(args[AveragePool::x], image * pixels * channels),
                                     channels, pixels, means, channels);
        divide_floats(means, channels, pixels, means);
    };
    return make_per_row_kernel(context, op.window.batch, pixels * channels, average_image);
}

Kernel make_average_gradient_kernel(const CpuContext& context, const AveragePoolGradient& op,
                                    const Node& node) {
    if (!is_global_window(op.window))
        return reference::make_kernel(op, node, make_threaded_loop(context));
    const Index channels = op.window.in_channels, pixels = op.window.in_height * op.window.in_width;
    const auto fill_image = [=](const KernelArguments& args, Index image) {
        const float* dy = get_floats(args[AveragePoolGradient::dy], image * channels);
        float* dx = get_floats(args[AveragePoolGradient::dx], image * pixels * channels);
        divide_floats(dy, channels, pixels, dx);
        context.simd.copy.copy_matrix(dx, 0, dx + channels, channels, pixels - 1, channels);
    };
    return make_per_row_kernel(context, op.window.batch, pixels * channels, fill_image);
}

Kernel make_sampling_kernel(const CpuContext& context, const SampleImages& op, const Node& node) {
    const auto [dtype, shape] = node[SampleImages::images].get_type();
    const SourceImage first = {nullptr, dtype, shape[1], shape[2], shape[3]};
    const Index image_bytes = shape[1] * shape[2] * shape[3] * get_element_size(dtype);
    const Index rows = node[SampleImages::indices].get_element_count() * op.sampling.height;
    const Index row_size = 3 * op.sampling.width;
    const auto sample_row = [=, sampling = op.sampling](const KernelArguments& args, Index row) {
        const Index sample = row / sampling.height;
        const Index index = args[SampleImages::indices].get_pointer<std::int32_t>()[sample];
        SourceImage source = first;
        source.pixels = args[SampleImages::images].get_pointer<std::byte>() + index * image_bytes;
        source.transform = get_floats(args[SampleImages::transforms], sample * transform_size);
        context.simd.sample_row(sampling, source, row % sampling.height,
                                get_floats(args[SampleImages::y], row * row_size));
    };
    return make_per_row_kernel(context, rows, row_size, sample_row);
}

}  // namespace

void register_image_kernels(const KernelRegistrar& registrar) {
    registrar.register_simd<MaxPool>("max_pool", make_max_pool_kernel);
    registrar.register_simd<MaxPoolGradient>("max_pool_gradient", make_unpool_kernel);
    registrar.register_simd<BatchNormMaxPool>("norm_pool", make_norm_pool_kernel);
    registrar.register_simd<BatchNormMaxPoolInputGradient>("norm_pool_gradient",
                                                           make_norm_unpool_kernel);
    registrar.register_simd<AveragePool>("average", make_average_kernel);
    registrar.register_simd<AveragePoolGradient>("average_gradient", make_average_gradient_kernel);
    registrar.register_simd<SampleImages>("sample_images", make_sampling_kernel);
}

}  // namespace rung::cpu
