// A ResNet's stem is a 7x7 convolution with stride 2 over three channels. After a space-to-depth
// transform with blocks of 2x2 pixels, the image has twelve channels and the kernel is 4x4 with
// stride 1. Winograd's algorithm then needs 37 multiplications per output, instead of 147.
//
// This applies the transform to the images and the weights, and its inverse to the weight gradient.
#include "engine/backends/cpu/convolution/convolution.h"
#include "engine/backends/cpu/kernels.h"

namespace rung::cpu {
namespace {

constexpr Index image_channels = 3, stem_kernel = 7, block_kernel = 4;

// Pixels to blocks, or the inverse.
struct SpaceToDepth : SingleInputOp {
    bool to_blocks = true;
    // The kernel size is odd, so its first block starts this far before kernel offset 0.
    Index margin = 0;

    std::string get_name() const override {
        return to_blocks ? "space_to_depth" : "depth_to_space";
    }
};

bool is_stem(const Window& window) {
    return window.kernel_height == stem_kernel && window.kernel_width == stem_kernel &&
           window.stride == 2 && window.padding == stem_kernel / 2 &&
           window.in_channels == image_channels && window.out_channels % cache_line_floats == 0;
}

// The window keeps the stem's output size, so its padding of 2 is only 1 at the bottom and right.
Window make_block_window(Window window) {
    window.in_height = window.out_height;
    window.in_width = window.out_width;
    window.in_channels = cache_line_floats;
    window.kernel_height = window.kernel_width = block_kernel;
    window.stride = 1;
    window.padding = 2;
    return window;
}

Node make_reorder_node(Value src, Value dst, bool to_blocks, Index margin, const Node& stem) {
    SpaceToDepth op;
    op.to_blocks = to_blocks;
    op.margin = margin;
    return make_node(op, {{SpaceToDepth::x, src}, {SpaceToDepth::y, dst}}, stem.label);
}

template <class SomeOp>
std::shared_ptr<const Op> make_block_op(const Window& window, const Node& stem) {
    const auto op = std::make_shared<SpaceToDepthOp<SomeOp>>();
    op->stem_flops = stem.op->count_flops(stem);
    op->window = window;
    return op;
}

Kernel make_reorder_kernel(const CpuContext& context, const SpaceToDepth& op, const Node& node) {
    const bool to_blocks = op.to_blocks;
    const Shape grid = (to_blocks ? node[SpaceToDepth::x] : node[SpaceToDepth::y]).get_shape();
    const Shape blocks = (to_blocks ? node[SpaceToDepth::y] : node[SpaceToDepth::x]).get_shape();
    const ImageSize size = {grid[1], grid[2], image_channels};
    const Index block_rows = blocks[1], row_floats = blocks[2] * cache_line_floats;
    const auto copy_row = [=, margin = op.margin](const KernelArguments& args, Index row) {
        float *src = get_floats(args[SpaceToDepth::x]), *dst = get_floats(args[SpaceToDepth::y]);
        float *pixels = to_blocks ? src : dst,
              *block_row = (to_blocks ? dst : src) + row * row_floats;
        if (to_blocks) std::fill_n(block_row, row_floats, 0.0F);
        for (Index half = 0; half < 2; ++half) {
            const Index y = 2 * (row % block_rows) + half - margin;
            if (y < 0 || y >= size.height) continue;
            float* pixel = pixels + size.get_offset(row / block_rows, y, 0);
            for (Index x = margin; x < size.width + margin; ++x, pixel += image_channels) {
                float* element = block_row + (x >> 1) * cache_line_floats +
                                 (2 * half + (x & 1)) * image_channels;
                std::memcpy(to_blocks ? element : pixel, to_blocks ? pixel : element,
                            image_channels * sizeof(float));
            }
        }
    };
    return make_per_row_kernel(context, blocks[0] * block_rows, row_floats, copy_row);
}

}  // namespace

void rewrite_stems(NodeSchedule& schedule) {
    using Gradient = ConvolutionWeightGradient;
    std::vector<Node> nodes;
    std::unordered_map<int, Value> blocks_by_input;
    for (const Node& node : schedule.nodes) {
        const auto* op = node.get_op_if<ConvolutionOp>();
        if (op == nullptr || !is_stem(op->window) || node.get_dispatch_dtype() != DType::f32 ||
            node.get_op_if<ConvolutionInputGradient>()) {
            nodes.push_back(node);
            continue;
        }
        const bool is_forward = node.get_op_if<Convolution>() != nullptr;
        const Value x = node[is_forward ? Convolution::x : Gradient::x];
        const Window window = make_block_window(op->window);
        Value& images = blocks_by_input[x.get_id()];
        if (!images) {
            images = schedule.graph.add_value({DType::f32, window.get_input_shape()});
            nodes.push_back(make_reorder_node(x, images, true, 0, node));
        }
        const Value weights = schedule.graph.add_value({DType::f32, window.get_weight_shape()});
        Node rewritten = node;
        if (is_forward) {
            rewritten.op = make_block_op<Convolution>(window, node);
            rewritten[Convolution::x] = images;
            rewritten[Convolution::weight] = weights;
            nodes.push_back(make_reorder_node(node[Convolution::weight], weights, true, 1, node));
            nodes.push_back(rewritten);
        } else {
            rewritten.op = make_block_op<Gradient>(window, node);
            rewritten[Gradient::x] = images;
            rewritten[Gradient::dweight] = weights;
            nodes.push_back(rewritten);
            nodes.push_back(make_reorder_node(weights, node[Gradient::dweight], false, 1, node));
        }
    }
    schedule.nodes = std::move(nodes);
}

void register_space_to_depth_kernels(const KernelRegistrar& registrar) {
    registrar.register_baseline<SpaceToDepth>("space_to_depth", {DType::f32}, make_reorder_kernel);
}

}  // namespace rung::cpu
