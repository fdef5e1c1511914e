// The four passes of batch norm, with the formulas of ops/batch_norm.h. They are memory-bound, so
// each reads its tensors once, sequentially, and fuses the residual addition and the ReLU.
#include "engine/backends/cpu/simd/vector.h"

namespace rung::cpu::RUNG_TARGET {
namespace {

// The number of rows that are summed in registers per update of the totals in memory.
constexpr Index row_group_size = 8;

// Accumulates in double, because the variance is a small difference of these sums.
template <int rows>
void add_row_group(const Pixels& pixels, Index first, double* __restrict sums,
                   double* __restrict squares) {
    const float* x[rows];
    RUNG_UNROLL for (int row = 0; row < rows; ++row) {
        x[row] = pixels.data + pixels.offsets[first + row];
    }
    for (Index channel = 0; channel < pixels.channels; ++channel) {
        double sum = sums[channel], square = squares[channel];
        RUNG_UNROLL for (int row = 0; row < rows; ++row) {
            const double value = x[row][channel];
            sum += value;
            square += value * value;
        }
        sums[channel] = sum;
        squares[channel] = square;
    }
}

void add_channel_sums(const Pixels& pixels, double* sums, double* squares) {
    Index row = 0;
    for (; row + row_group_size <= pixels.count; row += row_group_size) {
        add_row_group<row_group_size>(pixels, row, sums, squares);
    }
    for (; row < pixels.count; ++row) add_row_group<1>(pixels, row, sums, squares);
}

void normalize_rows(const NormParameters& shared, const float* x, const float* residual, float* y,
                    Index rows) {
    const NormParameters norm = shared;
    for (Index offset = 0; offset < rows * norm.channels; offset += norm.channels) {
        for_each_vector(norm.channels, [=]<class T>(Index channel, T) {
            T value = normalize_value(norm, channel, load_vector<T>(x + offset + channel));
            if (residual != nullptr) value += load_vector<T>(residual + offset + channel);
            store_vector(y + offset + channel, norm.relu ? relu(value) : value);
        });
    }
}

template <class T>
T compute_normalized_input(const NormParameters& norm, Index channel, T x) {
    return (x - load_vector<T>(norm.mean + channel)) *
           load_vector<T>(norm.inverse_stddev + channel);
}

template <class T>
T apply_relu_mask(const NormParameters& norm, Index channel, T x, T dy) {
    if (!norm.relu) return dy;
    return normalize_value(norm, channel, x) > T{} ? dy : T{};
}

// Accumulates in f32 over `f32_row_count` rows, and in double across those groups.
void add_gradient_sums(const NormParameters& shared, const float* x, const float* dy,
                       const float* y, float* g, Index rows, double* sums) {
    constexpr Index f32_row_count = 32, width = 512;
    const NormParameters norm = shared;
    alignas(64) float sum_g[width], sum_g_x_hat[width];
    for (Index first_row = 0; first_row < rows; first_row += f32_row_count) {
        for (Index first = 0; first < norm.channels; first += width) {
            const Index channels = get_min(width, norm.channels - first);
            for (Index i = 0; i < channels; ++i) sum_g[i] = sum_g_x_hat[i] = 0;
            for (Index row = first_row; row < get_min(rows, first_row + f32_row_count); ++row) {
                for_each_vector(channels, [&]<class T>(Index i, T zero) {
                    const Index channel = first + i, offset = row * norm.channels + channel;
                    const T input = load_vector<T>(x + offset);
                    const T gradient = load_vector<T>(dy + offset);
                    const T masked = y == nullptr
                                         ? apply_relu_mask(norm, channel, input, gradient)
                                         : (load_vector<T>(y + offset) > zero ? gradient : zero);
                    if (g != nullptr) store_vector(g + offset, masked);
                    store_vector(sum_g + i, load_vector<T>(sum_g + i) + masked);
                    store_vector(sum_g_x_hat + i,
                                 load_vector<T>(sum_g_x_hat + i) +
                                     masked * compute_normalized_input(norm, channel, input));
                });
            }
            for (Index i = 0; i < channels; ++i) sums[first + i] += sum_g[i];
            for (Index i = 0; i < channels; ++i) sums[norm.channels + first + i] += sum_g_x_hat[i];
        }
    }
}

void compute_input_gradient(const NormParameters& shared,
                            const BatchNormGradientMeans& shared_means, const float* x,
                            const float* dy, float* dx, Index rows) {
    const NormParameters norm = shared;
    const BatchNormGradientMeans means = shared_means;
    for (Index offset = 0; offset < rows * norm.channels; offset += norm.channels) {
        for_each_vector(norm.channels, [=]<class T>(Index channel, T) {
            const T input = load_vector<T>(x + offset + channel);
            const T g =
                apply_relu_mask(norm, channel, input, load_vector<T>(dy + offset + channel));
            const T centered = g - load_vector<T>(means.mean_g + channel) -
                               compute_normalized_input(norm, channel, input) *
                                   load_vector<T>(means.mean_g_x_hat + channel);
            store_vector(dx + offset + channel, load_vector<T>(norm.gamma + channel) *
                                                    load_vector<T>(norm.inverse_stddev + channel) *
                                                    centered);
        });
    }
}

}  // namespace

const NormKernels norm_kernels = {add_channel_sums, normalize_rows, add_gradient_sums,
                                  compute_input_gradient};

}  // namespace rung::cpu::RUNG_TARGET
