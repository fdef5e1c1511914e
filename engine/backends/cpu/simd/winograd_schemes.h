// Winograd's minimal filtering, after Lavin and Gray (2016). Along one axis, a few outputs y of a
// filter g come from the inputs d as
//
//     y = A' [(G g) * (B' d)]
//
// with one multiplication per row of B', called a point, instead of one per output and kernel
// offset. In two dimensions each matrix applies along both axes, which squares the reduction.
#pragma once

namespace rung::cpu {

template <int row_count, int column_count>
struct Coefficients {
    static constexpr int rows = row_count, columns = column_count;
    float values[rows][columns];
};

enum class WinogradScheme { f2x3, f4x3, f5x3, f6x3, f4x4, strided, strided_gradient };

template <int outputs, int kernel_size>
struct WinogradMatrices {
    static constexpr int points = outputs + kernel_size - 1;

    Coefficients<points, points> input;         // B'
    Coefficients<points, kernel_size> weights;  // G
    Coefficients<outputs, points> output;       // A'
};

// F(outputs, kernel_size), by the Toom-Cook algorithm: filtering is the transpose of polynomial
// multiplication, which is evaluation at a set of points followed by interpolation. The last point
// is infinity, where a polynomial's value is its leading coefficient.
template <int outputs, int kernel_size>
constexpr WinogradMatrices<outputs, kernel_size> make_toom_cook_matrices(
    const double (&finite)[outputs + kernel_size - 2]) {
    constexpr int last = outputs + kernel_size - 2;
    WinogradMatrices<outputs, kernel_size> m = {};
    for (int point = 0; point <= last; ++point) {
        // The polynomial that is zero at all the other points, and its value at this one.
        double polynomial[last + 1] = {1};
        double value = 1;
        for (int other = 0; other < last; ++other) {
            if (other == point) continue;
            for (int i = last; i >= 0; --i) {
                polynomial[i] = (i > 0 ? polynomial[i - 1] : 0) - finite[other] * polynomial[i];
            }
            if (point < last) value *= finite[point] - finite[other];
        }
        for (int i = 0; i <= last; ++i) m.input.values[point][i] = polynomial[i];
        double power = 1;
        for (int i = 0; i <= last && point < last; ++i, power *= finite[point]) {
            if (i < kernel_size) m.weights.values[point][i] = power / value;
            if (i < outputs) m.output.values[i][point] = power;
        }
    }
    m.weights.values[last][kernel_size - 1] = m.output.values[outputs - 1][last] = 1;
    return m;
}

template <auto matrices>
struct Unstrided {
    static constexpr auto input = matrices.input;
    static constexpr auto weights = matrices.weights;
    static constexpr auto output = matrices.output;
    // The row of `weights` that each point is multiplied by.
    static constexpr int weight_index[] = {0, 1, 2, 3, 4, 5, 6, 7};
    // The distance between consecutive tiles, in inputs.
    static constexpr int tile_stride = output.rows;
};

// 6 multiplications instead of 12. These points halve the rounding error of the usual 1 and 2.
struct F4x3 : Unstrided<make_toom_cook_matrices<4, 3>({0, 2.0 / 3, -2.0 / 3, 1.5, -1.5})> {};
// 4 instead of 6. A smaller reduction, but the transformed weights are less than half as large.
struct F2x3 : Unstrided<make_toom_cook_matrices<2, 3>({0, 1, -1})> {};
// 7 instead of 15, with twice the error of F(4, 3).
struct F5x3 : Unstrided<make_toom_cook_matrices<5, 3>({0.3, -0.3, 0.8, -0.8, 1.75, -1.75})> {};
// 8 instead of 18, with four times the error of F(4, 3).
struct F6x3 : Unstrided<make_toom_cook_matrices<6, 3>({0, 0.5, -0.5, 1, -1, 2, -2})> {};
// 7 instead of 16, for the 4x4 kernel of space_to_depth.cpp.
struct F4x4 : Unstrided<make_toom_cook_matrices<4, 4>({0.25, -0.25, 0.8, -0.8, 2, -2})> {};

// Stride 2: 9 multiplications instead of 12. Kernel offsets 0 and 2 read only the even inputs,
// which is F(4, 2) at 0, 1, -1, 2 and infinity. Offset 1 multiplies the odd inputs directly.
struct Strided {
    static constexpr Coefficients<9, 9> input = {{
        {2, 0, -1, 0, -2, 0, 1, 0, 0},
        {0, 0, -2, 0, -1, 0, 1, 0, 0},
        {0, 0, 2, 0, -3, 0, 1, 0, 0},
        {0, 0, -1, 0, 0, 0, 1, 0, 0},
        {0, 0, 2, 0, -1, 0, -2, 0, 1},
        {0, 1, 0, 0, 0, 0, 0, 0, 0},
        {0, 0, 0, 1, 0, 0, 0, 0, 0},
        {0, 0, 0, 0, 0, 1, 0, 0, 0},
        {0, 0, 0, 0, 0, 0, 0, 1, 0},
    }};
    static constexpr Coefficients<6, 3> weights = {{
        {1.0 / 2, 0, 0},
        {-1.0 / 2, 0, -1.0 / 2},
        {-1.0 / 6, 0, 1.0 / 6},
        {1.0 / 6, 0, 1.0 / 3},
        {0, 0, 1},
        {0, 1, 0},
    }};
    static constexpr Coefficients<4, 9> output = {{
        {1, 1, 1, 1, 0, 1, 0, 0, 0},
        {0, 1, -1, 2, 0, 0, 1, 0, 0},
        {0, 1, 1, 4, 0, 0, 0, 1, 0},
        {0, 1, -1, 8, 1, 0, 0, 0, 1},
    }};
    static constexpr int weight_index[] = {0, 1, 2, 3, 4, 5, 5, 5, 5};
    static constexpr int tile_stride = 8;
};

// The input gradient of Strided, with padding 1: the same two parts, which now produce the odd and
// the even outputs.
struct StridedGradient {
    static constexpr Coefficients<9, 5> input = {{
        {2, -1, -2, 1, 0},
        {0, -2, -1, 1, 0},
        {0, 2, -3, 1, 0},
        {0, -1, 0, 1, 0},
        {0, 2, -1, -2, 1},
        {1, 0, 0, 0, 0},
        {0, 1, 0, 0, 0},
        {0, 0, 1, 0, 0},
        {0, 0, 0, 1, 0},
    }};
    static constexpr Coefficients<6, 3> weights = Strided::weights;
    static constexpr Coefficients<8, 9> output = {{
        {0, 0, 0, 0, 0, 1, 0, 0, 0},
        {1, 1, 1, 1, 0, 0, 0, 0, 0},
        {0, 0, 0, 0, 0, 0, 1, 0, 0},
        {0, 1, -1, 2, 0, 0, 0, 0, 0},
        {0, 0, 0, 0, 0, 0, 0, 1, 0},
        {0, 1, 1, 4, 0, 0, 0, 0, 0},
        {0, 0, 0, 0, 0, 0, 0, 0, 1},
        {0, 1, -1, 8, 1, 0, 0, 0, 0},
    }};
    static constexpr const auto& weight_index = Strided::weight_index;
    static constexpr int tile_stride = 4;
};

}  // namespace rung::cpu
