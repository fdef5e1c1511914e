// The CUDA backend's graph rewrites, which run before kernel selection, and the ops that they add.
#pragma once

#include "engine/graph/node_schedule.h"
#include "engine/ops/window.h"

namespace rung::cuda {

void rewrite_schedule(NodeSchedule& schedule);

// ChannelSums and BatchNormStatistics in one launch.
struct BatchStatistics : Op {
    static constexpr InputSlot x{0}, running_mean{1}, running_variance{2};
    static constexpr OutputSlot statistics{0};
    double epsilon = 0;

    std::string get_name() const override { return "batch_statistics"; }
    bool mutates_input(InputSlot slot) const override { return slot != x; }
};

// Casts weights or their gradient between f32 and bf16, off the critical path.
struct CastWeights : SingleInputOp {
    std::string get_name() const override { return "cast_weights"; }
};

// Tensor cores need many channels, and an image has three. So each output column's patch, `stride`
// pixels high and one kernel wide, becomes the channels of one pixel. A 7x7 convolution of stride 2
// over 3 channels is then a 4x1 convolution of stride 1 over 2 padded segments of 21 elements.
// Weights are folded in the same way, as images of the kernel's size.
struct Folding {
    int image_count, height, width, channels;  // before folding
    int folded_height, folded_width;
    int stride, padding;
    int segment_size, padded_size;  // kernel width * channels, and that size after padding

    Shape get_folded_shape() const {
        return {image_count, folded_height, folded_width, Index{stride} * padded_size};
    }
    bool operator==(const Folding&) const = default;
};

struct Fold : SingleInputOp {
    Folding folding;

    std::string get_name() const override { return "fold"; }
};

// Converts the gradient of the folded weights to that of the original weights.
struct UnfoldWeights : SingleInputOp {
    Folding folding;

    std::string get_name() const override { return "unfold_weights"; }
};

}  // namespace rung::cuda
