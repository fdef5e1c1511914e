// Matrix multiplication, in f32 or f64.
#pragma once

#include "engine/graph/graph.h"

namespace rung {

Value matmul(Value a, Value b, bool transpose_a = false, bool transpose_b = false);
// x weight' + bias, where weight is [outputs, inputs]. `bias` may be null.
Value linear(Value x, Value weight, Value bias);

// After transposition lhs is [rows, depth] and rhs is [depth, columns]. `bias` may be null.
struct MatMul : Op {
    static constexpr InputSlot lhs{0}, rhs{1}, bias{2};
    static constexpr OutputSlot y{0};
    bool transpose_a = false, transpose_b = false;
    Index rows = 0, columns = 0, depth = 0;

    std::string get_name() const override { return "matmul"; }
    void build_gradient(BackwardContext& context) const override;
    double count_flops(const Node& /*node*/) const override { return 2.0 * rows * columns * depth; }
};

}  // namespace rung
