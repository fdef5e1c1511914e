// Data movement around a GEMM: weight packing, im2col gathering, and the epilogue.
#include <utility>

#include "engine/backends/cpu/simd/vector.h"

namespace rung::cpu::RUNG_TARGET {
namespace {

// The last vector may overlap the one before it.
[[gnu::always_inline]] inline void copy_floats(const float* src, float* dst, Index count) {
    if (count < lanes) {
        __builtin_memcpy(dst, src, count * sizeof(float));
        return;
    }
    for (Index i = 0; i < count - lanes; i += lanes) store_vector(dst + i, load_vector(src + i));
    store_vector(dst + count - lanes, load_vector(src + count - lanes));
}

void copy_matrix(const float* src, Index src_stride, float* dst, Index dst_stride, Index rows,
                 Index columns) {
    for (Index row = 0; row < rows; ++row) {
        copy_floats(src + row * src_stride, dst + row * dst_stride, columns);
    }
}

// Swaps the off-diagonal blocks of every square of 2 * size, then does so for each smaller size.
template <int size, int... lane>
[[gnu::always_inline]] inline void transpose_square(
    Vector (&rows)[lanes], std::integer_sequence<int, lane...> lane_indices) {
    RUNG_UNROLL for (int row = 0; row < lanes; ++row) {
        if (row & size) continue;
        const Vector a = rows[row], b = rows[row + size];
        rows[row] = __builtin_shufflevector(a, b, (lane & size ? lanes + lane - size : lane)...);
        rows[row + size] =
            __builtin_shufflevector(a, b, (lane & size ? lanes + lane : lane + size)...);
    }
    if constexpr (size > 1) transpose_square<size / 2>(rows, lane_indices);
}

void transpose_matrix(const float* src, Index src_stride, float* dst, Index dst_stride, Index rows,
                      Index columns) {
    const Index tiled_rows = rows - rows % lanes, tiled_columns = columns - columns % lanes;
    for (Index row = 0; row < tiled_rows; row += lanes) {
        for (Index column = 0; column < tiled_columns; column += lanes) {
            Vector square[lanes];
            RUNG_UNROLL for (int i = 0; i < lanes; ++i) {
                square[i] = load_vector(src + (row + i) * src_stride + column);
            }
            transpose_square<lanes / 2>(square, std::make_integer_sequence<int, lanes>{});
            RUNG_UNROLL for (int i = 0; i < lanes; ++i) {
                store_vector(dst + (column + i) * dst_stride + row, square[i]);
            }
        }
    }
    for (Index row = 0; row < rows; ++row) {
        for (Index column = row < tiled_rows ? tiled_columns : 0; column < columns; ++column) {
            dst[column * dst_stride + row] = src[row * src_stride + column];
        }
    }
}

void sum_arrays(const float* src, Index src_stride, Index part_count, float* dst, Index count) {
    for_each_vector(count, [=]<class T>(Index i, T sum) {
        for (Index part = 0; part < part_count; ++part)
            sum += load_vector<T>(src + part * src_stride + i);
        store_vector(dst + i, sum);
    });
}

// One row of a patch is contiguous in the image, so it is copied in one call.
void gather_patches(const Patches& shared_patches, Index first_column, Index columns, float* dst,
                    Index dst_stride) {
    const Patches patches = shared_patches;
    const Index row_floats = patches.width * patches.channels;
    const Index image_row = patches.image_width * patches.channels;
    for (Index dy = first_column / row_floats; dy * row_floats < first_column + columns; ++dy) {
        const Index begin = get_max(first_column - dy * row_floats, 0);
        const Index end = get_min(first_column + columns - dy * row_floats, row_floats);
        for (Index i = 0; i < patches.count; ++i) {
            const PatchOrigin origin = patches.origins[i];
            const Index left = origin.x * patches.channels, y = origin.y + dy;
            const Index source = origin.offset + dy * image_row;
            const Index target = i * dst_stride + dy * row_floats - first_column;
            const bool row_exists = y >= 0 && y < patches.image_height;
            if (row_exists && left + begin >= 0 && left + end <= image_row) [[likely]] {
                copy_floats(patches.images + (source + begin), dst + (target + begin), end - begin);
                continue;
            }
            __builtin_memset(dst + (target + begin), 0, (end - begin) * sizeof(float));
            const Index low = get_max(begin, -left), high = get_min(end, image_row - left);
            if (row_exists && low < high) {
                copy_floats(patches.images + (source + low), dst + (target + low), high - low);
            }
        }
    }
}

void apply_epilogue(const float* src, Index src_stride, const Epilogue& epilogue,
                    const Pixels& pixels) {
    const Epilogue post_ops = epilogue;
    for (Index pixel = 0; pixel < pixels.count; ++pixel) {
        const Index offset = pixels.offsets[pixel];
        float* target = pixels.data + offset;
        const float* source = src != nullptr ? src + pixel * src_stride : target;
        for_each_vector(pixels.channels, [=]<class T>(Index channel, T) {
            T y = load_vector<T>(source + channel);
            if (post_ops.scale != nullptr) y *= load_vector<T>(post_ops.scale + channel);
            if (post_ops.shift != nullptr) y += load_vector<T>(post_ops.shift + channel);
            if (post_ops.residual != nullptr)
                y += load_vector<T>(post_ops.residual + offset + channel);
            store_vector(target + channel, post_ops.relu ? relu(y) : y);
        });
    }
}

}  // namespace

const CopyKernels copy_kernels = {copy_matrix, transpose_matrix, sum_arrays, gather_patches,
                                  apply_epilogue};

}  // namespace rung::cpu::RUNG_TARGET
