// A ResNet stem normalizes its largest tensor only to pool it. After fusion each pass reads that
// tensor once, and stores neither the normalized tensor nor its gradient.
//
// Only the maximum of each window receives a gradient. So if the forward pass saves those elements
// of x, the gradient sums of batch norm can be computed at the pooled size, which is a quarter.
#pragma once

#include "engine/graph/node_schedule.h"
#include "engine/ops/batch_norm.h"
#include "engine/ops/window.h"

namespace rung {

// BatchNormApply with a ReLU and no residual, followed by MaxPool. selected_x holds x at each of
// `indices`. Both are null without a backward pass.
struct BatchNormMaxPool : BatchNormOp {
    static constexpr OutputSlot y{0}, indices{1}, selected_x{2};
    Window window;

    std::string get_name() const override { return "batch_norm_max_pool"; }
};

// MaxPoolGradient, followed by BatchNormInputGradient with a ReLU. dy has the pooled shape.
struct BatchNormMaxPoolInputGradient : BatchNormOp {
    static constexpr InputSlot dy = BatchNormInputGradient::dy, sums = BatchNormInputGradient::sums;
    static constexpr InputSlot indices{6};
    static constexpr OutputSlot dx{0};
    Window window;

    std::string get_name() const override { return "batch_norm_max_pool_input_gradient"; }
};

// Only the ResNet stem's window is fused, so kernels may treat it as constant.
constexpr int stem_pool_size = 3;
constexpr int stem_pool_stride = 2;
constexpr int stem_pool_padding = 1;
void fuse_norm_and_pool(NodeSchedule& schedule);

}  // namespace rung
