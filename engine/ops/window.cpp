#include "engine/ops/window.h"

#include <algorithm>

#include "engine/core/format.h"

namespace rung {

Window make_window(std::string_view op, Value x, Index kernel_height, Index kernel_width,
                   Index stride, Index padding) {
    const Shape& shape = x.get_shape();
    x.graph().check_operands(shape.get_rank() == 4 && is_floating(x.get_dtype()), op,
                             "floating-point images [batch, height, width, channels]", {x});
    const Index max_top = shape[1] + 2 * padding - kernel_height;
    const Index max_left = shape[2] + 2 * padding - kernel_width;
    const bool is_valid = std::min({kernel_height, kernel_width, stride}) > 0 &&
                          std::min({padding, max_top, max_left}) >= 0;
    const std::string expected = format_text("x to fit a {}x{} kernel with stride {}, padding {}",
                                             kernel_height, kernel_width, stride, padding);
    x.graph().check_operands(is_valid, op, expected, {x});
    x.graph().set_layout(x, TensorLayout::nhwc);
    return {.batch = shape[0],
            .in_height = shape[1],
            .in_width = shape[2],
            .in_channels = shape[3],
            .out_height = max_top / stride + 1,
            .out_width = max_left / stride + 1,
            .out_channels = shape[3],
            .kernel_height = kernel_height,
            .kernel_width = kernel_width,
            .stride = stride,
            .padding = padding};
}

}  // namespace rung
