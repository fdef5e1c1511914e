// Convolution, pooling and image sampling, per output element. tensor_kernels.h documents the loop.
#pragma once

#include "engine/backends/reference/tensor_kernels.h"
#include "engine/ops/sample_images_math.h"

namespace rung::reference {

// Calls visit(offset, pixel) for each input pixel in the window of out_pixel. Pixel indices are
// flat over the batch, and kernel offsets are row-major.
template <class Visit>
RUNG_HOST_DEVICE void for_each_input_pixel(const Window& w, Index out_pixel, Visit visit) {
    const Index image = out_pixel / (w.out_height * w.out_width);
    const Index top = out_pixel / w.out_width % w.out_height * w.stride - w.padding;
    const Index left = out_pixel % w.out_width * w.stride - w.padding;
    for (Index ky = 0; ky < w.kernel_height; ++ky) {
        for (Index kx = 0; kx < w.kernel_width; ++kx) {
            const Index y = top + ky;
            const Index x = left + kx;
            if (y < 0 || y >= w.in_height || x < 0 || x >= w.in_width) continue;
            visit(ky * w.kernel_width + kx, (image * w.in_height + y) * w.in_width + x);
        }
    }
}

// Calls visit(offset, pixel) for each output pixel whose window contains in_pixel at that offset.
template <class Visit>
RUNG_HOST_DEVICE void for_each_output_pixel(const Window& w, Index in_pixel, Visit visit) {
    const Index image = in_pixel / (w.in_height * w.in_width);
    const Index row = in_pixel / w.in_width % w.in_height + w.padding;
    const Index column = in_pixel % w.in_width + w.padding;
    for (Index ky = row % w.stride; ky < w.kernel_height && ky <= row; ky += w.stride) {
        for (Index kx = column % w.stride; kx < w.kernel_width && kx <= column; kx += w.stride) {
            const Index y = (row - ky) / w.stride;
            const Index x = (column - kx) / w.stride;
            if (y >= w.out_height || x >= w.out_width) continue;
            visit(ky * w.kernel_width + kx, (image * w.out_height + y) * w.out_width + x);
        }
    }
}

RUNG_HOST_DEVICE inline Index get_weight_index(const Window& w, Index out, Index offset, Index in) {
    return (out * w.kernel_height * w.kernel_width + offset) * w.in_channels + in;
}

template <class Loop>
Kernel make_kernel(const Convolution& op, const Node& node, const Loop& loop) {
    const Window w = op.window;
    return loop(get_output_size(node), [=] RUNG_HOST_DEVICE(const KernelArguments& args, Index i) {
        const TypedPointer x = args[Convolution::x];
        const TypedPointer weight = args[Convolution::weight];
        const Index out = i % w.out_channels;
        double sum = 0;
        for_each_input_pixel(w, i / w.out_channels, [&](Index offset, Index pixel) {
            for (Index in = 0; in < w.in_channels; ++in)
                sum += x[pixel * w.in_channels + in] * weight[get_weight_index(w, out, offset, in)];
        });
        args[Convolution::y].set(i, sum);
    });
}

template <class Loop>
Kernel make_kernel(const ConvolutionInputGradient& op, const Node& node, const Loop& loop) {
    const Window w = op.window;
    return loop(get_output_size(node), [=] RUNG_HOST_DEVICE(const KernelArguments& args, Index i) {
        const TypedPointer dy = args[ConvolutionInputGradient::dy];
        const TypedPointer weight = args[ConvolutionInputGradient::weight];
        const TypedPointer residual = args[ConvolutionInputGradient::residual];
        const Index in = i % w.in_channels;
        double sum = residual.data != nullptr ? residual[i] : 0;
        for_each_output_pixel(w, i / w.in_channels, [&](Index offset, Index pixel) {
            for (Index out = 0; out < w.out_channels; ++out)
                sum +=
                    dy[pixel * w.out_channels + out] * weight[get_weight_index(w, out, offset, in)];
        });
        args[ConvolutionInputGradient::dx].set(i, sum);
    });
}

// Per filter: each output pixel adds its input patch, multiplied by its gradient.
template <class Loop>
Kernel make_kernel(const ConvolutionWeightGradient& op, const Node& node, const Loop& loop) {
    using Slots = ConvolutionWeightGradient;
    const Window w = op.window;
    const Index size = w.kernel_height * w.kernel_width * w.in_channels;
    const auto compute_filter = [=] RUNG_HOST_DEVICE(const KernelArguments& args, Index out) {
        const TypedPointer x = args[Slots::x];
        double* sums = reinterpret_cast<double*>(args.scratchpad) + out * size;
        for (Index i = 0; i < size; ++i) sums[i] = 0;
        for (Index out_pixel = 0; out_pixel < w.batch * w.out_height * w.out_width; ++out_pixel) {
            const double dy = args[Slots::dy][out_pixel * w.out_channels + out];
            for_each_input_pixel(w, out_pixel, [&](Index offset, Index pixel) {
                for (Index in = 0; in < w.in_channels; ++in)
                    sums[offset * w.in_channels + in] += dy * x[pixel * w.in_channels + in];
            });
        }
        for (Index i = 0; i < size; ++i) args[Slots::dweight].set(out * size + i, sums[i]);
    };
    Kernel kernel = loop(w.out_channels, compute_filter);
    kernel.scratchpad_bytes = get_output_size(node) * get_element_size(DType::f64);
    return kernel;
}

template <class Loop>
Kernel make_kernel(const MaxPool& op, const Node& node, const Loop& loop) {
    const Window w = op.window;
    return loop(get_output_size(node), [=] RUNG_HOST_DEVICE(const KernelArguments& args, Index i) {
        double max_value = 0;
        Index max_offset = -1;
        for_each_input_pixel(w, i / w.in_channels, [&](Index offset, Index pixel) {
            const double value = args[MaxPool::x][pixel * w.in_channels + i % w.in_channels];
            if (max_offset >= 0 && value <= max_value) return;
            max_value = value;
            max_offset = offset;
        });
        args[MaxPool::y].set(i, max_value);
        args[MaxPool::indices].set(i, static_cast<double>(max_offset));
    });
}

template <class Loop>
Kernel make_kernel(const MaxPoolGradient& op, const Node& node, const Loop& loop) {
    const Window w = op.window;
    return loop(get_output_size(node), [=] RUNG_HOST_DEVICE(const KernelArguments& args, Index i) {
        double sum = 0;
        for_each_output_pixel(w, i / w.in_channels, [&](Index offset, Index pixel) {
            const Index index = pixel * w.in_channels + i % w.in_channels;
            if (args[MaxPoolGradient::indices][index] == static_cast<double>(offset))
                sum += args[MaxPoolGradient::dy][index];
        });
        args[MaxPoolGradient::dx].set(i, sum);
    });
}

template <class Loop>
Kernel make_kernel(const AveragePool& op, const Node& node, const Loop& loop) {
    const Window w = op.window;
    return loop(get_output_size(node), [=] RUNG_HOST_DEVICE(const KernelArguments& args, Index i) {
        const Index channel = i % w.in_channels;
        double sum = 0;
        for_each_input_pixel(w, i / w.in_channels, [&](Index /*offset*/, Index pixel) {
            sum += args[AveragePool::x][pixel * w.in_channels + channel];
        });
        args[AveragePool::y].set(i, sum / static_cast<double>(w.kernel_height * w.kernel_width));
    });
}

template <class Loop>
Kernel make_kernel(const AveragePoolGradient& op, const Node& node, const Loop& loop) {
    const Window w = op.window;
    const auto area = static_cast<double>(w.kernel_height * w.kernel_width);
    return loop(get_output_size(node), [=] RUNG_HOST_DEVICE(const KernelArguments& args, Index i) {
        const Index channel = i % w.in_channels;
        double sum = 0;
        for_each_output_pixel(w, i / w.in_channels, [&](Index /*offset*/, Index pixel) {
            sum += args[AveragePoolGradient::dy][pixel * w.in_channels + channel];
        });
        args[AveragePoolGradient::dx].set(i, sum / area);
    });
}

template <class Loop>
Kernel make_kernel(const SampleImages& op, const Node& node, const Loop& loop) {
    const ImageSampler<double> sampler(op.sampling, node[SampleImages::images].get_shape());
    const Index height = op.sampling.height;
    const Index width = op.sampling.width;
    const Index pixel_count = get_output_size(node) / 3;
    return loop(pixel_count, [=] RUNG_HOST_DEVICE(const KernelArguments& args, Index pixel) {
        const Index sample = pixel / (height * width);
        double color[3];
        sampler.sample_pixel(
            args[SampleImages::images], static_cast<Index>(args[SampleImages::indices][sample]),
            args[SampleImages::transforms].get_pointer<float>() + sample * transform_size,
            static_cast<int>(pixel % width), static_cast<int>(pixel / width % height), color);
        for (int i = 0; i < 3; ++i) args[SampleImages::y].set(pixel * 3 + i, color[i]);
    });
}

}  // namespace rung::reference
