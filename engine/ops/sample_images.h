// Computes a network's input from stored pixels: gather, affine warp, color transform and
// normalization in one pass. Augmentation only has to sample the transforms, for any device.
#pragma once

#include "engine/graph/graph.h"

namespace rung {

struct ImageSampling {
    Index height = 0;
    Index width = 0;
    double white_level = 255;
    double mean[3] = {0, 0, 0};
    double stddev[3] = {1, 1, 1};
};

// A transform is two row-major matrices. The 2x3 one maps an output pixel (x, y, 1) to source
// pixel-center coordinates, for bilinear interpolation with zero padding. The 3x4 one maps (red,
// green, blue, 1), with white_level scaled to 1, to the output color, which is clamped to [0, 1].
constexpr Index transform_size = 18;
constexpr Index transform_color_offset = 6;

// `images` is u8 or u16 [count, height, width, 1 or 3], `indices` is i32 [batch], and `transforms`
// is f32 [batch, transform_size]. The result is [batch, height, width, 3]. Not differentiable.
Value sample_images(Value images, Value indices, Value transforms, const ImageSampling& sampling,
                    DType dtype);

struct SampleImages : Op {
    static constexpr InputSlot images{0}, indices{1}, transforms{2};
    static constexpr OutputSlot y{0};
    ImageSampling sampling;

    std::string get_name() const override { return "sample_images"; }
    DType get_dispatch_dtype(const Node& node) const override { return node[y].get_dtype(); }
};

}  // namespace rung
