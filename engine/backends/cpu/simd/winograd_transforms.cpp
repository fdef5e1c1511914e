// Every Winograd transform is M X M' for a small constant matrix M: one pass over the columns of a
// grid of pixels and one over its rows, vectorized over channels. The loops over M are fully
// unrolled, so its zeros and ones are folded away.
#include "engine/backends/cpu/simd/vector.h"
#include "engine/backends/cpu/simd/winograd_schemes.h"

namespace rung::cpu::RUNG_TARGET {
namespace {

// The number of channels that go through both passes together, which keeps them in L1.
constexpr Index chunk_size = 64;
// The hardware prefetcher cannot track dozens of streams. This offset along a stream is the next
// chunk, or the next tile's row of a narrow matrix.
constexpr Index lookahead = chunk_size + line_floats;
alignas(64) constexpr float zeros[chunk_size + lookahead] = {};

struct Ones {
    constexpr Ones() {
        for (float& one : values) one = 1;
    }
    float values[chunk_size] = {};
};
alignas(64) constexpr Ones ones;

constexpr auto identity = [](int /*output*/, Index /*channel*/, Vector value) { return value; };

template <const auto& matrix, bool transposed>
struct Transform {
    static constexpr int outputs = transposed ? matrix.columns : matrix.rows;
    static constexpr int inputs = transposed ? matrix.rows : matrix.columns;

    [[gnu::always_inline]] static constexpr float get_value(int output, int input) {
        return transposed ? matrix.values[input][output] : matrix.values[output][input];
    }

    // The points a and -a give adjacent rows, or columns, that differ only in signs. Such a pair
    // shares most subexpressions. Bit i is set if index i is the first of a pair.
    static constexpr unsigned find_pairs(bool by_rows) {
        unsigned mask = 0;
        for (int first = 0; first + 1 < (by_rows ? outputs : inputs); ++first) {
            bool is_pair = true;
            for (int i = 0; i < (by_rows ? inputs : outputs); ++i) {
                const float a = by_rows ? get_value(first, i) : get_value(i, first);
                const float b = by_rows ? get_value(first + 1, i) : get_value(i, first + 1);
                is_pair = is_pair && (a == b || a == -b);
            }
            if (is_pair) mask |= 1U << first++;
        }
        return mask;
    }

    // Sums the terms of `output` for which is_selected(input) holds. Adding to -0 is the identity,
    // so the compiler removes it. Unit coefficients come first, so that every other term is an FMA.
    template <class Predicate>
    [[gnu::always_inline]] static Vector add_terms(int output, const Vector (&x)[inputs],
                                                   Predicate is_selected) {
        constexpr unsigned paired_columns = find_pairs(false);
        Vector sum = -Vector{};
        RUNG_UNROLL for (int pass_index = 0; pass_index < 2; ++pass_index) {
            RUNG_UNROLL for (int i = 0; i < inputs; ++i) {
                const float factor = get_value(output, i);
                if (factor == 0 || (factor == 1) != (pass_index == 0) || !is_selected(i)) continue;
                if (paired_columns >> i & 1) {
                    sum += factor *
                           (factor == get_value(output, i + 1) ? x[i] + x[i + 1] : x[i] - x[i + 1]);
                } else if (!(paired_columns << 1 >> i & 1)) {
                    sum += factor * x[i];
                }
            }
        }
        return sum;
    }

    // The compiler eliminates the common subexpressions of a pair.
    [[gnu::always_inline]] static Vector compute_output(int output, const Vector (&x)[inputs]) {
        constexpr unsigned paired_rows = find_pairs(false) == 0 ? find_pairs(true) : 0;
        const int first = output - static_cast<int>(paired_rows << 1 >> output & 1);
        if (!(paired_rows >> first & 1)) return add_terms(output, x, [](int) { return true; });
        const auto is_equal = [=](int i) { return get_value(first, i) == get_value(first + 1, i); };
        const Vector same = add_terms(first, x, is_equal);
        const Vector opposite = add_terms(first, x, [=](int i) { return !is_equal(i); });
        return output == first ? same + opposite : same - opposite;
    }

    // Stores post_op(output, channel, value).
    template <bool prefetch_inputs, class PostOp>
    [[gnu::always_inline]] static void run_transform_pass(const float* const (&src)[inputs],
                                                          float* const (&dst)[outputs], Index count,
                                                          const PostOp& post_op) {
        for (Index line = 0; line < count; line += line_floats) {
            RUNG_UNROLL for (int i = 0; i < (prefetch_inputs ? inputs : outputs); ++i) {
                __builtin_prefetch((prefetch_inputs ? src[i] : dst[i]) + line + lookahead);
            }
            RUNG_UNROLL for (Index lane = 0; lane < line_floats; lane += lanes) {
                Vector x[inputs];
                RUNG_UNROLL for (int i = 0; i < inputs; ++i) x[i] =
                    load_vector(src[i] + line + lane);
                RUNG_UNROLL for (int i = 0; i < outputs; ++i) {
                    store_vector(dst[i] + line + lane,
                                 post_op(i, line + lane, compute_output(i, x)));
                }
            }
        }
    }

    using Intermediate = float[outputs][inputs][chunk_size];

    [[gnu::noinline]] static void transform_columns(const float* const* src, Index first,
                                                    Index channels, Intermediate& intermediate) {
        const float* sources[inputs];
        float* targets[outputs];
        _Pragma("GCC unroll 1") for (int column = 0; column < inputs; ++column) {
            RUNG_UNROLL for (int i = 0; i < inputs; ++i) {
                const float* source = src[i * inputs + column];
                sources[i] = source != nullptr ? source + first : zeros;
            }
            RUNG_UNROLL for (int i = 0; i < outputs; ++i) targets[i] = intermediate[i][column];
            run_transform_pass<true>(sources, targets, channels, identity);
        }
    }

    // make_post_op(row of dst, first channel) returns the post-op of the second pass for that row.
    template <class PostOpFactory>
    [[gnu::always_inline]] static void transform_grid(const float* const* src, float* const* dst,
                                                      Index count,
                                                      const PostOpFactory& make_post_op) {
        alignas(64) Intermediate intermediate;
        alignas(64) float discarded[chunk_size + lookahead];
        const float* sources[inputs];
        float* targets[outputs];
        for (Index first = 0; first < count; first += chunk_size) {
            const Index channels = get_min(chunk_size, count - first);
            transform_columns(src, first, channels, intermediate);
            _Pragma("GCC unroll 1") for (int row = 0; row < outputs; ++row) {
                RUNG_UNROLL for (int i = 0; i < inputs; ++i) sources[i] = intermediate[row][i];
                bool has_target = false;
                RUNG_UNROLL for (int i = 0; i < outputs; ++i) {
                    float* target = dst[row * outputs + i];
                    targets[i] = target != nullptr ? target + first : discarded;
                    has_target |= target != nullptr;
                }
                if (!has_target) continue;
                run_transform_pass<false>(sources, targets, channels,
                                          make_post_op(dst + row * outputs, first));
            }
        }
    }

    static void apply_transform(const float* const* src, float* const* dst, Index count) {
        transform_grid(src, dst, count, [](float* const* /*row*/, Index) { return identity; });
    }

    // Absent epilogue terms are replaced by identity elements, which avoids branches.
    static void apply_transform_with_epilogue(const float* const* src, float* const* dst,
                                              Index count, const Epilogue& epilogue,
                                              const float* images) {
        const Vector floor = Vector{} + (epilogue.relu ? 0 : -__builtin_inff());
        const float* residuals[outputs];
        transform_grid(src, dst, count, [&](float* const* row, Index first) {
            const float* scale = epilogue.scale != nullptr ? epilogue.scale + first : ones.values;
            const float* shift = epilogue.shift != nullptr ? epilogue.shift + first : zeros;
            RUNG_UNROLL for (int i = 0; i < outputs; ++i) {
                const bool has_residual = epilogue.residual != nullptr && row[i] != nullptr;
                residuals[i] = has_residual ? epilogue.residual + (row[i] - images) + first : zeros;
            }
            return [=, &residuals](int output, Index channel, Vector y) {
                y = y * load_vector(scale + channel) + load_vector(shift + channel);
                y += load_vector(residuals[output] + channel);
                return y < floor ? floor : y;
            };
        });
    }
};

// A gradient passes through a linear map by that map's transpose.
template <class S>
constexpr WinogradKernels scheme_kernels = {
    Transform<S::input, false>::apply_transform,
    Transform<S::weights, false>::apply_transform,
    Transform<S::output, false>::apply_transform,
    Transform<S::output, false>::apply_transform_with_epilogue,
    Transform<S::output, true>::apply_transform,
    Transform<S::weights, true>::apply_transform};

}  // namespace

const WinogradKernels winograd_kernels[] = {scheme_kernels<F2x3>,           scheme_kernels<F4x3>,
                                            scheme_kernels<F5x3>,           scheme_kernels<F6x3>,
                                            scheme_kernels<F4x4>,           scheme_kernels<Strided>,
                                            scheme_kernels<StridedGradient>};

}  // namespace rung::cpu::RUNG_TARGET
