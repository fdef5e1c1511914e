// The kernels before the first convolution: augmentation of the stored pixels, and folding.
#include "engine/backends/cuda/kernels.h"
#include "engine/backends/cuda/launch.cuh"
#include "engine/backends/cuda/rewrites.h"
#include "engine/ops/sample_images_math.h"

namespace rung::cuda {
namespace {

constexpr int row_threads = 128;

// One block per row of each output image.
template <class Pixel, class T>
__global__ void sample_rows(const KernelArguments args, const ImageSampler<float> sampler,
                            int height, int width) {
    const int sample = blockIdx.x / height;
    const int row = args[SampleImages::indices].get_pointer<std::int32_t>()[sample];
    const float* transforms = args[SampleImages::transforms].get_pointer<float>();
    float transform[transform_size];
    for (int i = 0; i < transform_size; ++i) transform[i] = transforms[sample * transform_size + i];
    for (int x = threadIdx.x; x < width; x += row_threads) {
        float color[3];
        sampler.sample_pixel(args[SampleImages::images].get_pointer<Pixel>(), row, transform, x,
                             blockIdx.x % height, color);
        T* pixel = args[SampleImages::y].get_pointer<T>() + (Index{blockIdx.x} * width + x) * 3;
        for (int i = 0; i < 3; ++i) pixel[i] = static_cast<T>(color[i]);
    }
}

template <class Pixel>
auto select_sampling_kernel(DType output) {
    return output == DType::bf16 ? sample_rows<Pixel, DeviceBf16> : sample_rows<Pixel, float>;
}

// One block per folded row. In NHWC, a segment is contiguous in the source.
template <class From, class To>
__global__ void fold_rows(const KernelArguments args, const Folding f) {
    constexpr int width = 16 / sizeof(To);
    const int row_size = f.width * f.channels;
    const int packs_per_segment = f.padded_size / width;
    const int packs = f.folded_width * f.stride * packs_per_segment;
    const From* image = args[Fold::x].get_pointer<From>() +
                        Index{blockIdx.x / f.folded_height} * f.height * row_size;
    const int top = static_cast<int>(blockIdx.x % f.folded_height) * f.stride - f.padding;
    for (int pack = threadIdx.x; pack < packs; pack += row_threads) {
        const int segment = pack / packs_per_segment;
        const int start = pack % packs_per_segment * width;
        const int y = top + segment % f.stride;
        const int left = (segment / f.stride * f.stride - f.padding) * f.channels + start;
        Pack<To, width> folded;
        for (int i = 0; i < width; ++i) {
            const bool is_valid = y >= 0 && y < f.height && left + i >= 0 && left + i < row_size &&
                                  start + i < f.segment_size;
            folded.set_lane(i, is_valid ? static_cast<float>(image[y * row_size + left + i]) : 0);
        }
        folded.store_pack(args[Fold::y], (Index{blockIdx.x} * packs + pack) * width);
    }
}

Kernel create_unfold_kernel(const Folding& f, Index count, Device& device) {
    Kernel kernel = DeviceLoop{device}(count, [=] __device__(const KernelArguments& args, Index i) {
        const Index filter = i / f.segment_size / f.height;
        const Index ky = i / f.segment_size % f.height;
        const Index segment = filter * f.folded_height * f.stride + ky;
        args[UnfoldWeights::y].set(
            i, args[UnfoldWeights::x][segment * f.padded_size + i % f.segment_size]);
    });
    kernel.stream_index = weight_gradient_stream;
    return kernel;
}

}  // namespace

void register_image_kernels(KernelRegistry& registry, Device& device) {
    const auto create_sampler = [&device](const SampleImages& op, const Node& node) -> Kernel {
        const auto [dtype, shape] = node[op.y].get_type();
        const auto function = node[op.images].get_dtype() == DType::u8
                                  ? select_sampling_kernel<std::uint8_t>(dtype)
                                  : select_sampling_kernel<std::uint16_t>(dtype);
        const ImageSampler<float> sampler(op.sampling, node[op.images].get_shape());
        return {[=, &device, shape = shape](const KernelArguments& args) {
            function<<<shape[0] * shape[1], row_threads, 0, device.get_stream()>>>(
                args, sampler, shape[1], shape[2]);
        }};
    };
    const auto create_fold = [&device](const Fold& op, const Node& node) -> Kernel {
        auto function = fold_rows<float, float>;
        if (node[op.y].get_dtype() == DType::bf16) function = fold_rows<float, DeviceBf16>;
        if (node[op.x].get_dtype() == DType::bf16) function = fold_rows<DeviceBf16, DeviceBf16>;
        const int block_count = op.folding.image_count * op.folding.folded_height;
        return {[=, &device](const KernelArguments& args) {
            function<<<block_count, row_threads, 0, device.get_stream()>>>(args, op.folding);
        }};
    };
    register_kernels<SampleImages>(registry, "sample_rows", create_sampler);
    register_kernels<Fold>(registry, "fold_rows", create_fold);
    register_kernels<UnfoldWeights>(
        registry, "unfold", [&device](const auto& op, const Node& node) {
            return create_unfold_kernel(op.folding, node[op.y].get_element_count(), device);
        });
}

}  // namespace rung::cuda
