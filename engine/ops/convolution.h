// 2-D convolution of images [batch, height, width, in] with a weight [out, height, width, in].
// The weight and its gradient are f32 even if the images are bf16.
#pragma once

#include "engine/ops/window.h"

namespace rung {

Value convolution(Value x, Value weight, Index stride, Index padding);

// The forward pass and both gradients have the same multiplication count.
struct ConvolutionOp : Op {
    Window window;

    double count_flops(const Node& node) const override;
};

struct Convolution : ConvolutionOp {
    static constexpr InputSlot x{0}, weight{1};
    static constexpr OutputSlot y{0};

    std::string get_name() const override { return "convolution"; }
    void build_gradient(BackwardContext& context) const override;
};

// Adds `residual`, the gradient of x from its other consumers, unless that is null.
struct ConvolutionInputGradient : ConvolutionOp {
    static constexpr InputSlot dy{0}, weight{1}, residual{2};
    static constexpr OutputSlot dx{0};

    std::string get_name() const override { return "convolution_input_gradient"; }
};

struct ConvolutionWeightGradient : ConvolutionOp {
    static constexpr InputSlot x{0}, dy{1};
    static constexpr OutputSlot dweight{0};

    std::string get_name() const override { return "convolution_weight_gradient"; }
};

}  // namespace rung
