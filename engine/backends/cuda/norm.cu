// Batch norm with fused residual and ReLU: two passes over memory in each direction.
#include "engine/backends/cuda/channel_tiles.cuh"
#include "engine/backends/cuda/kernels.h"
#include "engine/backends/cuda/rewrites.h"
#include "engine/backends/reference/training_kernels.h"

namespace rung::cuda {
namespace {

using GradientSums = BatchNormGradientSums;
using InputGradient = BatchNormInputGradient;

#define RUNG_TILE_KERNEL __global__ __launch_bounds__(tile_threads, blocks_per_processor)

// Sums are centered on each channel's first value, to avoid cancellation of the squares in f32.
// Also implements ChannelSums, which has the same slot for x and no running statistics.
template <class T, int width>
RUNG_TILE_KERNEL void sum_channels(const KernelArguments args, const Tile<width> tile,
                                   unsigned* counters, double epsilon) {
    static_assert(ChannelSums::x == BatchStatistics::x);
    using Values = Pack<T, width>;
    float sums[width] = {}, squares[width] = {};
    if (tile.is_in_bounds()) {
        const Values pivot = Values::load_pack(args[BatchStatistics::x], tile.get_channel());
        tile.template for_each_pack<8, true>(
            [&](Index first) { return Values::load_pack(args[BatchStatistics::x], first); },
            [&](const Values& x, Index /*first*/) {
                for (int i = 0; i < width; ++i) {
                    const float shifted = x[i] - pivot[i];
                    sums[i] += shifted;
                    squares[i] += shifted * shifted;
                }
            });
    }
    ChannelTotals::reduce_channels(
        tile, sums, squares, args.scratchpad, counters,
        [&](int channel, double sum, double square) {
            const double pivot = args[BatchStatistics::x][channel];
            const auto count = static_cast<double>(tile.rows);
            square += pivot * (2 * sum + count * pivot);
            sum += count * pivot;
            if (args[BatchStatistics::running_mean].data != nullptr) {
                reference::update_statistics(
                    sum, square, count, epsilon, args[BatchStatistics::running_mean],
                    args[BatchStatistics::running_variance], args[BatchStatistics::statistics],
                    channel, tile.channels);
            } else {
                args[ChannelSums::sums].set(channel, sum);
                args[ChannelSums::sums].set(tile.channels + channel, square);
            }
        });
}

template <class T, int width>
RUNG_TILE_KERNEL void apply_batch_norm(const KernelArguments args, const Tile<width> tile,
                                       bool relu) {
    using Values = Pack<T, width>;
    struct Loaded {
        Values x, residual;
    };
    if (!tile.is_in_bounds()) return;
    const NormPack<width> norm(args, tile.get_channel(), tile.channels);
    const bool has_residual = args[BatchNormApply::residual].data != nullptr;
    tile.template for_each_pack<4>(
        [&](Index first) {
            return Loaded{
                Values::load_pack(args[BatchNormApply::x], first),
                has_residual ? Values::load_pack(args[BatchNormApply::residual], first) : Values{}};
        },
        [&](const Loaded& in, Index first) {
            Values y;
            for (int i = 0; i < width; ++i) {
                const float value = norm.normalize_input(i, in.x[i]) + in.residual[i];
                y.set_lane(i, relu ? relu_propagate_nan(value) : value);
            }
            y.store_pack(args[BatchNormApply::y], first);
        });
}

template <class T, int width, bool stores_masked_dy>
RUNG_TILE_KERNEL void sum_gradients(const KernelArguments args, const Tile<width> tile,
                                    unsigned* counters, bool relu) {
    using Values = Pack<T, width>;
    struct Loaded {
        Values x, dy, y;
    };
    float sums[width] = {}, products[width] = {};
    if (tile.is_in_bounds()) {
        const NormPack<width> norm(args, tile.get_channel(), tile.channels);
        tile.template for_each_pack<stores_masked_dy ? 3 : 4, true>(
            [&](Index first) {
                return Loaded{
                    Values::load_pack(args[GradientSums::x], first),
                    Values::load_pack(args[GradientSums::dy], first),
                    stores_masked_dy ? Values::load_pack(args[GradientSums::y], first) : Values{}};
            },
            [&](const Loaded& in, Index first) {
                Values g;
                for (int i = 0; i < width; ++i) {
                    const bool is_active =
                        !relu ||
                        (stores_masked_dy ? in.y[i] : norm.normalize_input(i, in.x[i])) > 0;
                    const float masked_dy = is_active ? in.dy[i] : 0;
                    g.set_lane(i, masked_dy);
                    sums[i] += masked_dy;
                    products[i] += masked_dy * norm.subtract_mean(i, in.x[i]);
                }
                if (stores_masked_dy) g.store_pack(args[GradientSums::masked_dy], first);
            });
    }
    ChannelTotals::reduce_channels(
        tile, sums, products, args.scratchpad, counters,
        [&](int channel, double dbeta, double product) {
            const double dgamma = product * args[GradientSums::statistics][tile.channels + channel];
            reference::store_gradient_sums(args, channel, tile.channels, dgamma, dbeta);
        });
}

template <class T, int width>
RUNG_TILE_KERNEL void compute_input_gradient(const KernelArguments args, const Tile<width> tile,
                                             double inverse_count, bool relu) {
    using Values = Pack<T, width>;
    struct Loaded {
        Values x, dy;
    };
    if (!tile.is_in_bounds()) return;
    const NormGradientPack<width> norm(args, tile.get_channel(), tile.channels, inverse_count,
                                       relu);
    tile.template for_each_pack<4>(
        [&](Index first) {
            return Loaded{Values::load_pack(args[InputGradient::x], first),
                          Values::load_pack(args[InputGradient::dy], first)};
        },
        [&](const Loaded& in, Index first) {
            Values dx;
            for (int i = 0; i < width; ++i)
                dx.set_lane(i, norm.compute_input_gradient_element(i, in.x[i], in.dy[i]));
            dx.store_pack(args[InputGradient::dx], first);
        });
}

template <class T, int width>
struct NormKernels {
    static Kernel create_map_kernel(auto function, InputSlot in_place, const Node& node,
                                    Device& device, auto... extras) {
        const Tile<width> tile(node[BatchNormOp::x].get_shape());
        const dim3 grid = tile.get_grid(device, 1);
        const auto launch_kernel = [=, &device](const KernelArguments& args) {
            function<<<grid, tile_threads, 0, device.get_stream()>>>(args, tile, extras...);
        };
        return {.run = launch_kernel, .in_place_input = in_place};
    }

    static Kernel create_reduction_kernel(auto function, InputSlot in_place, const Node& node,
                                          Device& device, auto... extras) {
        const Tile<width> tile(node[BatchNormOp::x].get_shape());
        const dim3 grid = tile.get_grid(device, 8);
        const Buffer counters = device.allocate_zeros(ChannelTotals::get_counter_bytes(grid));
        const auto launch_kernel = [=, &device](const KernelArguments& args) {
            function<<<grid, tile_threads, 0, device.get_stream()>>>(
                args, tile, reinterpret_cast<unsigned*>(counters.get()), extras...);
        };
        return {launch_kernel, ChannelTotals::get_scratchpad_bytes(grid), in_place};
    }

    static Kernel create_kernel(const Node& node, Device& device) {
        if (const auto* op = node.get_op_if<BatchNormApply>()) {
            return create_map_kernel(apply_batch_norm<T, width>, op->x, node, device, op->relu);
        }
        if (const auto* op = node.get_op_if<BatchNormInputGradient>()) {
            return create_map_kernel(compute_input_gradient<T, width>, op->dy, node, device,
                                     op->get_inverse_count(), op->relu);
        }
        if (const auto* op = node.get_op_if<BatchNormGradientSums>()) {
            return create_reduction_kernel(node[op->masked_dy] ? sum_gradients<T, width, true>
                                                               : sum_gradients<T, width, false>,
                                           op->dy, node, device, op->relu);
        }
        const auto* op = node.get_op_if<BatchStatistics>();
        return create_reduction_kernel(sum_channels<T, width>, InputSlot::none, node, device,
                                       op ? op->epsilon : 0);
    }
};

}  // namespace

void register_norm_kernels(KernelRegistry& registry, Device& device) {
    const auto create_kernel = [&device](const Op& /*op*/, const Node& node) {
        const auto& [dtype, shape] = node[BatchNormOp::x].get_type();
        return dispatch_pack_type<NormKernels>(dtype, shape[-1], node, device);
    };
    register_kernels<ChannelSums, BatchStatistics, BatchNormApply, BatchNormGradientSums,
                     BatchNormInputGradient>(registry, "batch_norm_tiles", create_kernel);
}

}  // namespace rung::cuda
