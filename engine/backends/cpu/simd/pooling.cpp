// Max pooling, vectorized over channels. Kernel offsets are held as floats, so that one comparison
// selects both the value and its index.
#include "engine/backends/cpu/simd/vector.h"
#include "engine/ops/window.h"

namespace rung::cpu::RUNG_TARGET {
namespace {

template <class T>
constexpr int lane_count = sizeof(T) / sizeof(float);  // NOLINT(bugprone-sizeof-expression)

template <class T>
void store_indices(std::uint8_t* __restrict dst, T indices) {
    float offsets[lane_count<T>];
    store_vector(offsets, indices);
    _Pragma("GCC unroll 1") for (int i = 0; i < lane_count<T>; ++i) {
        dst[i] = static_cast<std::uint8_t>(static_cast<int>(offsets[i]));
    }
}

// The kernel offsets [first, end) along one axis that are inside the image.
struct KernelRange {
    Index origin, first, end;

    KernelRange(const Window& window, Index out, Index kernel, Index size)
        : origin(out * window.stride - window.padding),
          first(get_max(0, -origin)),
          end(get_min(kernel, size - origin)) {}
};

template <bool with_norm, bool with_indices>
void pool_row(const Window window, Index row, const NormParameters norm, const float* x, float* y,
              std::uint8_t* indices, float* selected_x) {
    constexpr int max_kernel_area = 256;
    const float* sources[max_kernel_area];
    float offsets[max_kernel_area];
    const Index channels = window.in_channels;
    const KernelRange y_range(window, row % window.out_height, window.kernel_height,
                              window.in_height);
    const Index top = row / window.out_height * window.in_height + y_range.origin;
    for (Index column = 0; column < window.out_width; ++column) {
        const KernelRange x_range(window, column, window.kernel_width, window.in_width);
        int count = 0;
        for (Index ky = y_range.first; ky < y_range.end; ++ky) {
            _Pragma("GCC unroll 1") for (Index kx = x_range.first; kx < x_range.end;
                                         ++kx, ++count) {
                sources[count] =
                    x + ((top + ky) * window.in_width + x_range.origin + kx) * channels;
                offsets[count] = static_cast<float>(ky * window.kernel_width + kx);
            }
        }
        for_each_vector(channels, [&]<class T>(Index channel, T zero) {
            const auto get_value = [&](T input) {
                return with_norm ? normalize_value(norm, channel, input) : input;
            };
            T best_x = load_vector<T>(sources[0] + channel), best = get_value(best_x),
              best_index = offsets[0] - zero;
            for (int i = 1; i < count; ++i) {
                const T input = load_vector<T>(sources[i] + channel), value = get_value(input);
                const auto keep = value <= best;
                best = keep ? best : value;
                best_x = keep ? best_x : input;
                best_index = keep ? best_index : offsets[i] - zero;
            }
            const Index offset = (row * window.out_width + column) * channels + channel;
            store_vector(y + offset, with_norm ? relu(best) : best);
            if (with_indices) store_indices(indices + offset, best_index);
            if (with_indices && with_norm) store_vector(selected_x + offset, best_x);
        });
    }
}

void max_pool(const Window& window, Index row, const NormParameters* norm, const float* x, float* y,
              std::uint8_t* indices, float* selected_x) {
    const auto kernel = norm != nullptr
                            ? (indices != nullptr ? pool_row<true, true> : pool_row<true, false>)
                            : (indices != nullptr ? pool_row<false, true> : pool_row<false, false>);
    kernel(window, row, norm != nullptr ? *norm : NormParameters{}, x, y, indices, selected_x);
}

// Each window that covers the row adds its gradient to the pixel of its maximum.
void max_pool_gradient(const Window& shared, Index row, const float* __restrict dy,
                       const std::uint8_t* __restrict indices, float* __restrict dx_row) {
    const Window window = shared;
    const Index channels = window.in_channels;
    const Index image = row / window.in_height, padded_y = row % window.in_height + window.padding;
    __builtin_memset(dx_row, 0, window.in_width * channels * sizeof(float));
    for (Index ky = padded_y % window.stride; ky < window.kernel_height; ky += window.stride) {
        const Index out_y = (padded_y - ky) / window.stride;
        if (out_y < 0 || out_y >= window.out_height) continue;
        for (Index column = 0; column < window.out_width; ++column) {
            const KernelRange x_range(window, column, window.kernel_width, window.in_width);
            const Index offset =
                ((image * window.out_height + out_y) * window.out_width + column) * channels;
            for (Index kx = x_range.first; kx < x_range.end; ++kx) {
                const auto index = static_cast<std::uint8_t>(ky * window.kernel_width + kx);
                float* dx = dx_row + (x_range.origin + kx) * channels;
                for (Index channel = 0; channel < channels; ++channel) {
                    const float gradient = dy[offset + channel];
                    dx[channel] += indices[offset + channel] == index ? gradient : 0;
                }
            }
        }
    }
}

}  // namespace

const PoolingKernels pooling_kernels = {max_pool, max_pool_gradient};

}  // namespace rung::cpu::RUNG_TARGET
