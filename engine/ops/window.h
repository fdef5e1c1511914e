// The sliding window of convolution and pooling. At kernel offset (ky, kx), output pixel (y, x)
// reads input pixel (y * stride - padding + ky, x * stride - padding + kx).
#pragma once

#include "engine/graph/graph.h"

namespace rung {

struct Window {
    Index batch = 0;
    Index in_height = 0, in_width = 0, in_channels = 0;
    Index out_height = 0, out_width = 0, out_channels = 0;
    Index kernel_height = 0, kernel_width = 0;
    Index stride = 1;
    Index padding = 0;

    Shape get_input_shape() const { return {batch, in_height, in_width, in_channels}; }
    Shape get_output_shape() const { return {batch, out_height, out_width, out_channels}; }
    Shape get_weight_shape() const {
        return {out_channels, kernel_height, kernel_width, in_channels};
    }
};

// Checks that the window fits x, and marks x as NHWC. Sets out_channels to in_channels.
Window make_window(std::string_view op, Value x, Index kernel_height, Index kernel_width,
                   Index stride, Index padding);

template <class SomeOp>
SomeOp make_window_op(const Window& window) {
    SomeOp op;
    op.window = window;
    return op;
}

// Appends a forward node, and returns its NHWC output in the dtype of x.
template <class SomeOp>
Value apply_window_op(const Window& window, Value x, Bindings operands) {
    const TensorType type{x.get_dtype(), window.get_output_shape()};
    const Value y = x.graph().apply_op(make_window_op<SomeOp>(window), operands, type);
    x.graph().set_layout(y, TensorLayout::nhwc);
    return y;
}

}  // namespace rung
