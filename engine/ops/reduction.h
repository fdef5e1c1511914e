// Reductions along an axis, by default the last: the classes of a [batch, classes] tensor. The axis
// is kept with size 1, so that the result broadcasts against the input.
#pragma once

#include "engine/graph/graph.h"

namespace rung {

Value sum(Value x, int axis = -1);
Value log_sum_exp(Value x, int axis = -1);
Value log_softmax(Value x, int axis = -1);
Value softmax(Value x, int axis = -1);
// y_i = x_0 + ... + x_i, or x_i + ... + x_last if `reverse`.
Value cumsum(Value x, int axis = -1, bool reverse = false);
// Both return a scalar.
Value sum_all(Value x);
Value mean_all(Value x);
// The adjoint of broadcasting: sums over the axes that are missing from `shape` or have size 1.
Value sum_to(Value x, const Shape& shape);

// A view of a tensor as [outer, length, inner], where `length` is the size of one axis.
struct AxisView {
    Index outer = 1, length = 1, inner = 1;

    AxisView(const Shape& shape, int axis);
    // The flat index of element i of `line`, one of the outer * inner lines along the axis.
    RUNG_HOST_DEVICE Index get_index(Index line, Index i) const {
        return (line / inner * length + i) * inner + line % inner;
    }
};

struct Sum : SingleInputOp {
    int axis = 0;

    std::string get_name() const override { return "sum"; }
    void build_gradient(BackwardContext& context) const override;
};

struct LogSumExp : SingleInputOp {
    int axis = 0;

    std::string get_name() const override { return "log_sum_exp"; }
    void build_gradient(BackwardContext& context) const override;
};

struct CumSum : SingleInputOp {
    int axis = 0;
    bool reverse = false;

    std::string get_name() const override { return "cumsum"; }
    void build_gradient(BackwardContext& context) const override;
};

}  // namespace rung
