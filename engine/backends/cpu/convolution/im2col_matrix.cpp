#include "engine/backends/cpu/convolution/im2col_matrix.h"

namespace rung::cpu {
namespace {

Im2colAxis trim_unused_offsets(Im2colAxis axis, Index src_size) {
    const Index last_origin = axis.src_first + (axis.count - 1) * axis.src_stride;
    const Index first = std::max<Index>(0, -last_origin);
    const Index end = std::min(axis.kernel_size, src_size - axis.src_first);
    axis.kernel_size = std::max<Index>(0, end - first);
    axis.src_first += first;
    axis.kernel_first += first * axis.kernel_stride;
    return axis;
}

std::vector<Im2colAxis> make_axes(const ConvolutionDescriptor& desc, Index kernel, Index src_size,
                                  Index dst_size) {
    const Index stride = desc.window.stride, padding = desc.window.padding;
    if (desc.is_forward) {
        return {trim_unused_offsets({dst_size, 0, 1, -padding, stride, kernel, 0, 1}, src_size)};
    }
    // Input i contributes at kernel offset k to output (i + padding - k) / stride, if an integer.
    std::vector<Im2colAxis> phases;
    for (Index phase = 0; phase < std::min(stride, dst_size); ++phase) {
        const Index min_offset = (phase + padding) % stride;
        const Index offset_count = ceil_div(kernel - min_offset, stride);
        const Index max_offset = min_offset + (offset_count - 1) * stride;
        const Im2colAxis axis = {.count = ceil_div(dst_size - phase, stride),
                                 .dst_first = phase,
                                 .dst_stride = stride,
                                 .src_first = (phase + padding - max_offset) / stride,
                                 .src_stride = 1,
                                 .kernel_size = offset_count,
                                 .kernel_first = max_offset,
                                 .kernel_stride = -stride};
        phases.push_back(trim_unused_offsets(axis, src_size));
    }
    return phases;
}

}  // namespace

Index Im2colMatrix::get_kernel_offset(Index patch_index) const {
    const Index ky = y_.kernel_first + patch_index / x_.kernel_size * y_.kernel_stride;
    const Index kx = x_.kernel_first + patch_index % x_.kernel_size * x_.kernel_stride;
    return ky * desc_.window.kernel_width + kx;
}

bool Im2colMatrix::is_input() const {
    const auto is_identity = [](const Im2colAxis& axis, Index size) {
        return axis.kernel_size == 1 && axis.count == size && axis.src_first == 0 &&
               (axis.src_stride == 1 || size == 1);
    };
    return is_identity(y_, desc_.src.height) && is_identity(x_, desc_.src.width);
}

void Im2colMatrix::locate_rows(IndexRange rows, Block& block) const {
    block.row_count = rows.size();
    Index x = rows.first % x_.count, y = rows.first / x_.count % y_.count;
    Index image = rows.first / x_.count / y_.count;
    for (Index row = 0; row < block.row_count; ++row) {
        const Index top = y_.src_first + y * y_.src_stride;
        const Index left = x_.src_first + x * x_.src_stride;
        block.origins[row] = {desc_.src.get_offset(image, top, left), static_cast<int>(top),
                              static_cast<int>(left)};
        block.dst_offsets[row] = desc_.dst.get_offset(image, y_.dst_first + y * y_.dst_stride,
                                                      x_.dst_first + x * x_.dst_stride);
        if (++x < x_.count) continue;
        x = 0;
        if (++y < y_.count) continue;
        y = 0;
        ++image;
    }
}

Patches Im2colMatrix::get_patches(const float* images, const Block& block) const {
    const ImageSize& src = desc_.src;
    return {images,         src.height,     src.width,     src.channels,
            y_.kernel_size, x_.kernel_size, block.origins, block.row_count};
}

std::vector<Im2colMatrix> make_im2col_matrices(const ConvolutionDescriptor& desc) {
    const Window& window = desc.window;
    const auto y_axes = make_axes(desc, window.kernel_height, desc.src.height, desc.dst.height);
    const auto x_axes = make_axes(desc, window.kernel_width, desc.src.width, desc.dst.width);
    std::vector<Im2colMatrix> matrices;
    for (const Im2colAxis& y_axis : y_axes) {
        for (const Im2colAxis& x_axis : x_axes) matrices.emplace_back(desc, y_axis, x_axis);
    }
    return matrices;
}

}  // namespace rung::cpu
