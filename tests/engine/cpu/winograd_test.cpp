// Compares each Winograd scheme and the sparse GEMM with im2col, including shapes for which they
// would never be selected.
#include <doctest/doctest.h>

#include "engine/backends/cpu/convolution/convolution.h"
#include "engine/core/format.h"
#include "engine/core/random.h"
#include "tests/engine/op_table/op_checks.h"

namespace rung::cpu {
namespace {

struct SchemeCase {
    const char* name;
    WinogradScheme forward;
    std::optional<WinogradScheme> backward;
    Index kernel, stride;
    double tolerance;
};

using testing::compute_relative_error;
using enum WinogradScheme;

constexpr int max_threads = 3;
const SchemeCase scheme_cases[] = {
    {"2x2", f2x3, f2x3, 3, 1, 2e-6},          {"4x4", f4x3, f4x3, 3, 1, 4e-6},
    {"5x5", f5x3, f5x3, 3, 1, 8e-6},          {"6x6", f6x3, f6x3, 3, 1, 1.6e-5},
    {"stem", f4x4, std::nullopt, 4, 1, 8e-6}, {"strided", strided, strided_gradient, 3, 2, 4e-6},
};

Tensor make_noise(const Shape& shape, Random& random) {
    const Tensor tensor(DType::f32, shape);
    for (float& value : tensor.values<float>()) value = static_cast<float>(random.uniform(-1, 1));
    return tensor;
}

// Returns x, dy and weights.
std::array<Tensor, 3> make_operands(const Window& w, Random& random) {
    return {make_noise(w.get_input_shape(), random), make_noise(w.get_output_shape(), random),
            make_noise(w.get_weight_shape(), random)};
}

float* get_float_pointer(const Tensor& tensor) { return tensor.values<float>().data(); }

// Fills with NaN, so that a read of uninitialized memory changes the result.
Tensor make_poisoned_tensor(const Shape& shape) {
    const Tensor tensor(DType::f32, shape);
    std::memset(tensor.data(), 0xff, tensor.get_byte_count());
    return tensor;
}

ThreadScratchpad make_poisoned_buffers(Index bytes) {
    ThreadScratchpad buffers;
    buffers.reserve_buffers(max_threads, bytes);
    for (int worker = 0; worker < max_threads; ++worker) std::memset(buffers[worker], 0xff, bytes);
    return buffers;
}

// With a residual, the convolution runs in place over a copy of it.
Tensor run_primitive(const ConvolutionPrimitive& primitive, const Tensor& src,
                     const Tensor& weights, const Shape& shape, Epilogue epilogue = {}) {
    const Tensor packed = make_poisoned_tensor({primitive.get_packed_size()}),
                 dst = make_poisoned_tensor(shape);
    const Tensor scratchpad = make_poisoned_tensor({primitive.layout.get_byte_count() / 4});
    if (epilogue.residual != nullptr) {
        std::copy_n(epilogue.residual, dst.get_element_count(), get_float_pointer(dst));
        epilogue.residual = get_float_pointer(dst);
    }
    primitive.pack_weights(get_float_pointer(weights), get_float_pointer(packed));
    primitive.run_convolution({get_float_pointer(src), get_float_pointer(packed), epilogue,
                               get_float_pointer(dst), nullptr, scratchpad.data(),
                               make_poisoned_buffers(primitive.thread_layout.get_byte_count())});
    return dst;
}

Tensor run_weight_gradient_kernel(const Kernel& kernel, const Tensor& x, const Tensor& dy,
                                  const Window& window) {
    const Tensor dweights = make_poisoned_tensor(window.get_weight_shape());
    const Tensor scratchpad = make_poisoned_tensor({kernel.scratchpad_bytes / 4});
    const auto& function = *kernel.run.target<ScratchpadKernelFunction>();
    function.run({{x.elements(), dy.elements()}, {dweights.elements()}, scratchpad.data()},
                 make_poisoned_buffers(function.bytes_per_thread));
    return dweights;
}

// Returns the largest error of the three directions.
double check_scheme(const CpuContext& context, const SchemeCase& scheme, Window w, Random& random) {
    w.kernel_height = w.kernel_width = scheme.kernel;
    w.stride = scheme.stride;
    w.out_height = (w.in_height + 2 * w.padding - scheme.kernel) / w.stride + 1;
    w.out_width = (w.in_width + 2 * w.padding - scheme.kernel) / w.stride + 1;
    INFO(format_text("{} on {} to {}, padding {}", scheme.name, w.get_input_shape().to_string(),
                     w.out_channels, w.padding));
    const auto [x, dy, weights] = make_operands(w, random);

    double max_error = 0;
    const auto check_error = [&](const Tensor& actual, const Tensor& expected) {
        const double error = compute_relative_error(actual, expected);
        CHECK(error <= scheme.tolerance);
        max_error = std::max(max_error, error);
    };
    const auto check_direction = [&](Direction direction, WinogradScheme method, const Tensor& src,
                                     const Shape& dst) {
        const auto winograd = make_winograd_convolution(context, {w, direction}, method);
        const auto im2col = make_im2col_convolution(context, {w, direction});
        check_error(run_primitive(*winograd, src, weights, dst),
                    run_primitive(*im2col, src, weights, dst));
    };
    check_direction(Direction::forward, scheme.forward, x, dy.get_shape());
    if (scheme.backward)
        check_direction(Direction::input_gradient, *scheme.backward, dy, x.get_shape());
    check_error(run_weight_gradient_kernel(
                    make_winograd_weight_gradient(context, w, scheme.forward), x, dy, w),
                run_weight_gradient_kernel(make_im2col_weight_gradient(context, w), x, dy, w));
    return max_error;
}

TEST_CASE("each scheme matches im2col at any size, padding and thread count") {
    Random random(3);
    const auto draw_integer = [&](Index low, Index high) {
        return low + static_cast<Index>(random.next_index(high - low + 1));
    };
    for (const SchemeCase& scheme : scheme_cases) {
        for (int trial = 0; trial < 40; ++trial) {
            const auto context = make_cpu_context({static_cast<int>(draw_integer(1, max_threads))});
            const Index padding = scheme.stride == 2 ? 1 : draw_integer(0, 3);
            const Index min_size = std::max<Index>(1, scheme.kernel - 2 * padding);
            check_scheme(context, scheme,
                         {.batch = draw_integer(1, 3),
                          .in_height = draw_integer(min_size, 18),
                          .in_width = draw_integer(min_size, 18),
                          .in_channels = 16 * draw_integer(1, 3),
                          .out_channels = 16 * draw_integer(1, 3),
                          .padding = padding},
                         random);
        }
    }
}

TEST_CASE("every combination of epilogue terms is applied, in place over the residual") {
    Random random(5);
    const CpuContext context = make_cpu_context({.threads = 2});
    const ConvolutionDescriptor desc({2, 7, 9, 16, 7, 9, 80, 3, 3, 1, 1}, Direction::forward);
    const auto [x, residual, weights] = make_operands(desc.window, random);
    const Shape out = residual.get_shape();
    const Tensor scale = make_noise({out[3]}, random), shift = make_noise({out[3]}, random);
    for (const auto& primitive :
         {make_winograd_convolution(context, desc, f4x3), make_im2col_convolution(context, desc)}) {
        const Tensor plain = run_primitive(*primitive, x, weights, out), expected = plain.clone();
        for (unsigned term_mask = 1; term_mask < 16; ++term_mask) {
            const Epilogue epilogue = {term_mask & 1 ? get_float_pointer(scale) : nullptr,
                                       term_mask & 2 ? get_float_pointer(shift) : nullptr,
                                       term_mask & 4 ? get_float_pointer(residual) : nullptr,
                                       term_mask >= 8};
            for (Index i = 0; i < out.get_element_count(); ++i) {
                double y = plain.elements()[i];
                if (epilogue.scale != nullptr) y *= epilogue.scale[i % out[3]];
                if (epilogue.shift != nullptr) y += epilogue.shift[i % out[3]];
                if (epilogue.residual != nullptr) y += epilogue.residual[i];
                expected.elements().set(i, epilogue.relu ? std::max(y, 0.0) : y);
            }
            INFO("term mask ", term_mask);
            const Tensor actual = run_primitive(*primitive, x, weights, out, epilogue);
            CHECK(compute_relative_error(actual, expected) <= 1e-6);
        }
    }
}

TEST_CASE("the sparse GEMM matches the dense one at any size, sparsity and thread count") {
    Random random(6);
    constexpr Index sizes[][3] = {
        {1, 1, 64}, {97, 33, 192}, {1100, 70, 64}, {130, 600, 64}, {9, 260, 576}};
    for (const auto& [pixels, in_channels, out_channels] : sizes) {
        const Window window = {pixels, 1, 1, in_channels, 1, 1, out_channels, 1, 1};
        const auto [x, dy, weights] = make_operands(window, random);
        const auto threshold = static_cast<float>(random.uniform(-1, 0.8));
        for (float& value : x.values<float>().subspan(1)) value = value < threshold ? 0 : value;
        for (const InstructionSet set : get_supported_instruction_sets()) {
            const auto run_kernels = [&](int threads, bool is_sparse) {
                const CpuContext context = make_cpu_context({threads, GemmProvider::builtin, set});
                ConvolutionDescriptor desc(window, Direction::forward);
                desc.is_sparse = is_sparse;
                return std::array{
                    run_primitive(*make_convolution(context, desc), x, weights, dy.get_shape()),
                    run_weight_gradient_kernel(make_weight_gradient_kernel(context, desc), x, dy,
                                               window)};
            };
            const auto dense = run_kernels(1, false), serial = run_kernels(1, true);
            const auto threaded = run_kernels(max_threads, true);
            INFO(window.get_input_shape().to_string(), " on ", to_string(set));
            for (int i = 0; i < 2; ++i) {
                CHECK(compute_relative_error(serial[i], dense[i]) <= 2e-6);
                CHECK(compute_relative_error(threaded[i], serial[i]) == 0);
            }
        }
    }
}

TEST_CASE("rounding errors stay within tolerance at 256 input channels") {
    Random random(4);
    const Window window = {.batch = 1,
                           .in_height = 28,
                           .in_width = 28,
                           .in_channels = 256,
                           .out_channels = 64,
                           .padding = 1};
    for (const SchemeCase& scheme : scheme_cases) {
        const double error = check_scheme(make_cpu_context({max_threads}), scheme, window, random);
        MESSAGE(format_text("{}: {:.1e}", scheme.name, error));
    }
}

}  // namespace
}  // namespace rung::cpu
