// Kernels over weights, which run concurrently with the critical path: casts and optimizer steps.
#include "engine/backends/cuda/kernels.h"
#include "engine/backends/cuda/launch.cuh"
#include "engine/backends/cuda/rewrites.h"
#include "engine/ops/optimizer_step_math.h"

namespace rung::cuda {
namespace {

// `From` is the element type of the input.
template <class From, int width>
struct CastKernel {
    static Kernel create_kernel(Index count, Device& device) {
        using To = std::conditional_t<std::is_same_v<From, float>, DeviceBf16, float>;
        return DeviceLoop{device}(
            count / width, [] __device__(const KernelArguments& args, Index pack) {
                const auto from = Pack<From, width>::load_pack(args[CastWeights::x], pack * width);
                Pack<To, width> to;
                for (int i = 0; i < width; ++i) to.set_lane(i, from[i]);
                to.store_pack(args[CastWeights::y], pack * width);
            });
    }
};

struct SquareRoot {
    __host__ __device__ float operator()(float x) const { return sqrtf(x); }
};

template <class Gradient, int width>
struct OptimizerKernel {
    using Step = OptimizerStep;
    using Floats = Pack<float, width>;

    static Kernel create_kernel(Index count, OptimizerHyperparameters options, Device& device) {
        return DeviceLoop{device}(
            count / width, [options] __device__(const KernelArguments& args, Index pack) {
                const Index first = pack * width;
                const bool is_sgd = options.method == OptimizerMethod::sgd;
                const auto gradient = Pack<Gradient, width>::load_pack(args[Step::gradient], first);
                Floats w = Floats::load_pack(args[Step::weight], first);
                Floats m = Floats::load_pack(args[Step::first_moment], first);
                Floats v = is_sgd ? Floats{} : Floats::load_pack(args[Step::second_moment], first);
                const auto coefficients = OptimizerCoefficients<float>::from_hyperparameters(
                    options, args[Step::scalars].get_pointer<double>(),
                    args[Step::gradient_scale].get_pointer<double>());
                for (int i = 0; i < width; ++i) {
                    if (is_sgd) {
                        coefficients.apply_sgd(gradient[i], w.values[i], m.values[i]);
                    } else {
                        coefficients.apply_adam(gradient[i], w.values[i], m.values[i], v.values[i],
                                                SquareRoot());
                    }
                }
                w.store_pack(args[Step::weight], first);
                m.store_pack(args[Step::first_moment], first);
                if (!is_sgd) v.store_pack(args[Step::second_moment], first);
            });
    }
};

// A kernel in update_stream that processes `input` in packs.
template <template <class, int> class Factory>
Kernel create_update_kernel(Value input, auto&&... arguments) {
    const Index count = input.get_element_count();
    Kernel kernel = dispatch_pack_type<Factory>(input.get_dtype(), count, count, arguments...);
    kernel.stream_index = update_stream;
    return kernel;
}

}  // namespace

void register_weight_kernels(KernelRegistry& registry, Device& device) {
    register_kernels<CastWeights>(registry, "cast", [&device](const auto& op, const Node& node) {
        return create_update_kernel<CastKernel>(node[op.x], device);
    });
    register_kernels<OptimizerStep>(registry, "step", [&device](const auto& op, const Node& node) {
        return create_update_kernel<OptimizerKernel>(node[op.gradient], op.hyperparameters, device);
    });
}

}  // namespace rung::cuda
