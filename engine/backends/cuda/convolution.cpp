// Convolutions through cuDNN's backend API. Each uses the first deterministic engine that cuDNN's
// heuristics list; no engine is selected by timing.
#include "engine/ops/convolution.h"

#include <cudnn.h>

#include <algorithm>
#include <map>

#include "engine/backends/cuda/kernels.h"
#include "engine/core/error.h"

namespace rung::cuda {
namespace {

using AttributeName = cudnnBackendAttributeName_t;
using AttributeType = cudnnBackendAttributeType_t;

void check_cudnn(cudnnStatus_t status) {
    if (status == CUDNN_STATUS_SUCCESS) return;
    if (status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED) {
        check_status(cudaErrorMemoryAllocation, "running cuDNN");
    }
    char detail[512] = "";
    cudnnGetLastErrorString(detail, sizeof detail);
    throw make_internal_error("cuDNN failed: {} {}", cudnnGetErrorString(status), detail);
}

// Every object in that API is a descriptor, whose attributes are set before it is finalized.
class Descriptor {
public:
    explicit Descriptor(cudnnBackendDescriptorType_t type) {
        check_cudnn(cudnnBackendCreateDescriptor(type, &raw_));
        owner_.reset(raw_, cudnnBackendDestroyDescriptor);
    }

    template <class T>
    Descriptor& set_attribute(AttributeName name, AttributeType type,
                              std::initializer_list<T> values) {
        check_cudnn(cudnnBackendSetAttribute(raw_, name, type, std::ssize(values), values.begin()));
        return *this;
    }

    Descriptor& set_attribute(AttributeName name, std::initializer_list<Index> values) {
        return set_attribute(name, CUDNN_TYPE_INT64, values);
    }

    Descriptor& set_attribute(AttributeName name, const Descriptor& child) {
        dependencies_.push_back(child);
        return set_attribute(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, {child.raw_});
    }

    // Returns the prefix of `values` that cuDNN has filled.
    template <class T>
    std::span<T> get_attribute(AttributeName name, AttributeType type, std::span<T> values) const {
        Index count = 0;
        check_cudnn(
            cudnnBackendGetAttribute(raw_, name, type, std::ssize(values), &count, values.data()));
        return values.first(std::min<std::size_t>(count, values.size()));
    }

    std::vector<Descriptor> get_children(AttributeName name, cudnnBackendDescriptorType_t type,
                                         int max_count) const {
        std::vector<Descriptor> children;
        std::vector<cudnnBackendDescriptor_t> handles;
        for (int i = 0; i < max_count; ++i) handles.push_back(children.emplace_back(type).raw_);
        const auto count =
            get_attribute(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, std::span(handles)).size();
        children.erase(children.begin() + static_cast<std::ptrdiff_t>(count), children.end());
        for (Descriptor& child : children) child.dependencies_.push_back(*this);
        return children;
    }

    bool try_finalize_descriptor() { return cudnnBackendFinalize(raw_) == CUDNN_STATUS_SUCCESS; }

    Descriptor finalize() {
        check_cudnn(cudnnBackendFinalize(raw_));
        return *this;
    }

    cudnnBackendDescriptor_t get_handle() const { return raw_; }

private:
    cudnnBackendDescriptor_t raw_ = nullptr;
    std::vector<Descriptor> dependencies_;  // kept alive while this descriptor refers to them
    std::shared_ptr<void> owner_;
};

// Each direction has its own names for the same six attributes.
struct Direction {
    cudnnBackendDescriptorType_t type;
    AttributeName x, weights, y, convolution, alpha, beta;
};

#define RUNG_DIRECTION(descriptor, prefix, x, w, y)                 \
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_##descriptor##_DESCRIPTOR, \
     CUDNN_ATTR_OPERATION_CONVOLUTION_##prefix##_##x,               \
     CUDNN_ATTR_OPERATION_CONVOLUTION_##prefix##_##w,               \
     CUDNN_ATTR_OPERATION_CONVOLUTION_##prefix##_##y,               \
     CUDNN_ATTR_OPERATION_CONVOLUTION_##prefix##_CONV_DESC,         \
     CUDNN_ATTR_OPERATION_CONVOLUTION_##prefix##_ALPHA,             \
     CUDNN_ATTR_OPERATION_CONVOLUTION_##prefix##_BETA}

constexpr Direction forward = RUNG_DIRECTION(FORWARD, FORWARD, X, W, Y);
constexpr Direction backward_data = RUNG_DIRECTION(BACKWARD_DATA, BWD_DATA, DX, W, DY);
constexpr Direction backward_weights = RUNG_DIRECTION(BACKWARD_FILTER, BWD_FILTER, X, DW, DY);

enum TensorId : Index { x_id = 1, weights_id, y_id };

// cuDNN lists dimensions in NCHW order for any layout, and infers the layout from the strides.
Descriptor make_descriptor(TensorId id, const Shape& nhwc, DType dtype) {
    const Index height = nhwc[1], width = nhwc[2], channels = nhwc[3];
    return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
        .set_attribute(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE,
                       {dtype == DType::bf16 ? CUDNN_DATA_BFLOAT16 : CUDNN_DATA_FLOAT})
        .set_attribute(CUDNN_ATTR_TENSOR_DIMENSIONS, {nhwc[0], channels, height, width})
        .set_attribute(CUDNN_ATTR_TENSOR_STRIDES,
                       {height * width * channels, 1, width * channels, channels})
        .set_attribute(CUDNN_ATTR_TENSOR_UNIQUE_ID, {id})
        .set_attribute(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, {32})
        .finalize();
}

Descriptor make_descriptor(const Direction& direction, const Window& w, DType dtype,
                           bool accumulates) {
    const Descriptor convolution =
        Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
            .set_attribute(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE,
                           {CUDNN_DATA_FLOAT})
            .set_attribute(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE,
                           {CUDNN_CROSS_CORRELATION})
            .set_attribute(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, {2})
            .set_attribute(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, {w.padding, w.padding})
            .set_attribute(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, {w.padding, w.padding})
            .set_attribute(CUDNN_ATTR_CONVOLUTION_DILATIONS, {1, 1})
            .set_attribute(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, {w.stride, w.stride})
            .finalize();
    return Descriptor(direction.type)
        .set_attribute(direction.x, make_descriptor(x_id, w.get_input_shape(), dtype))
        .set_attribute(direction.weights, make_descriptor(weights_id, w.get_weight_shape(), dtype))
        .set_attribute(direction.y, make_descriptor(y_id, w.get_output_shape(), dtype))
        .set_attribute(direction.convolution, convolution)
        .set_attribute(direction.alpha, CUDNN_TYPE_FLOAT, {1.0F})
        .set_attribute(direction.beta, CUDNN_TYPE_FLOAT, {accumulates ? 1.0F : 0.0F})
        .finalize();
}

bool is_engine_config_allowed(const Descriptor& config, bool tensor_cores) {
    const Descriptor engine =
        config.get_children(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1).at(0);
    cudnnBackendNumericalNote_t notes[CUDNN_NUMERICAL_NOTE_TYPE_COUNT];
    for (const auto note : engine.get_attribute<cudnnBackendNumericalNote_t>(
             CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, notes)) {
        const bool is_allowed = note == CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP ||
                                (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && tensor_cores);
        if (!is_allowed) return false;
    }
    // Runtime compilation would add seconds to each startup.
    cudnnBackendBehaviorNote_t buffer[CUDNN_BEHAVIOR_NOTE_TYPE_COUNT];
    const auto behavior_notes = engine.get_attribute<cudnnBackendBehaviorNote_t>(
        CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE, buffer);
    return !std::ranges::contains(behavior_notes, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION);
}

// A small layer then gets the reference kernel. On a large one, that kernel would appear to hang.
Kernel select_fallback_kernel(const Window& window) {
    constexpr Index max_multiplications = Index{1} << 28;
    const Index pixel_count = window.batch * window.out_height * window.out_width;
    const Shape weight_shape = window.get_weight_shape();
    if (pixel_count * weight_shape.get_element_count() <= max_multiplications) return {};
    throw make_unsupported_error("no deterministic cuDNN engine for input {} and weight {}",
                                 window.get_input_shape().to_string(), weight_shape.to_string())
        .with_hint("Use a smaller batch or image size.");
}

class PlanCache {
public:
    explicit PlanCache(Device& device) : device_(device) {}

    // `x`, `weights` and `y` are the op's slots for the tensors of those roles, or their gradients.
    Kernel create_kernel(const Direction& direction, const auto& op, const Node& node, auto x,
                         auto weights, auto y, bool accumulates = false) {
        const Window& window = op.window;
        const DType dtype = node.get_dispatch_dtype();
        const std::string key =
            format_text("{} {} {} {} {} {} {}", static_cast<int>(direction.type), to_string(dtype),
                        window.get_input_shape().to_string(), window.get_weight_shape().to_string(),
                        window.stride, window.padding, accumulates);
        if (!plans_.contains(key)) {
            plans_.emplace(key, select_plan(make_descriptor(direction, window, dtype, accumulates),
                                            dtype == DType::bf16 || device_.is_tf32_enabled()));
        }
        const std::optional<Descriptor>& plan = plans_.at(key);
        if (!plan) return select_fallback_kernel(window);
        Index workspace_bytes = 0;
        plan->get_attribute(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64,
                            std::span(&workspace_bytes, 1));
        const auto launch_kernel = [=, this, &plan](const KernelArguments& args) {
            execute_plan(*plan, {args[x].data, args[weights].data, args[y].data}, args.scratchpad);
        };
        return {launch_kernel, workspace_bytes};
    }

private:
    // One handle per stream, since kernels in different streams run concurrently.
    cudnnHandle_t get_stream_handle(int stream_index) {
        if (!handles_[stream_index]) {
            cudnnHandle_t handle = nullptr;
            check_cudnn(cudnnCreate(&handle));
            handles_[stream_index].reset(handle);
            check_cudnn(cudnnSetStream(handle, device_.get_stream(stream_index)));
        }
        return handles_[stream_index].get();
    }

    std::optional<Descriptor> select_plan(const Descriptor& operation, bool tensor_cores) {
        constexpr int max_configs = 128;
        get_stream_handle(weight_gradient_stream);  // it cannot be created during graph capture
        const Descriptor graph =
            Descriptor(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
                .set_attribute(CUDNN_ATTR_OPERATIONGRAPH_OPS, operation)
                .set_attribute(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE,
                               {get_stream_handle(critical_stream)})
                .finalize();
        for (const auto mode : {CUDNN_HEUR_MODE_B, CUDNN_HEUR_MODE_FALLBACK}) {
            Descriptor heuristics(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
            heuristics.set_attribute(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
                .set_attribute(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, {mode});
            if (!heuristics.try_finalize_descriptor()) continue;
            for (const Descriptor& config :
                 heuristics.get_children(CUDNN_ATTR_ENGINEHEUR_RESULTS,
                                         CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, max_configs)) {
                if (!is_engine_config_allowed(config, tensor_cores)) continue;
                Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
                plan.set_attribute(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, config)
                    .set_attribute(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE,
                                   {get_stream_handle(critical_stream)});
                if (plan.try_finalize_descriptor()) return plan;
            }
        }
        return std::nullopt;
    }

    void execute_plan(const Descriptor& plan, std::initializer_list<void*> tensors,
                      void* workspace) {
        const Descriptor pack =
            Descriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
                .set_attribute(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, {x_id, weights_id, y_id})
                .set_attribute(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, tensors)
                .set_attribute(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, {workspace})
                .finalize();
        check_cudnn(cudnnBackendExecute(get_stream_handle(device_.get_stream_index()),
                                        plan.get_handle(), pack.get_handle()));
    }

    Device& device_;
    std::array<UniqueHandle<cudnnHandle_t, cudnnDestroy>, stream_count> handles_;
    std::map<std::string, std::optional<Descriptor>> plans_;
};

}  // namespace

void register_convolution_kernels(KernelRegistry& registry, Device& device) {
    const auto plans = std::make_shared<PlanCache>(device);
    register_kernels<Convolution>(registry, "cudnn", [plans](const auto& op, const Node& node) {
        return plans->create_kernel(forward, op, node, op.x, op.weight, op.y);
    });
    const auto create_backward_data = [plans, &device](const auto& op, const Node& node) {
        const Value residual = node[op.residual];
        Kernel kernel =
            plans->create_kernel(backward_data, op, node, op.dx, op.weight, op.dy, bool(residual));
        if (!kernel.run || !residual) return kernel;
        if (residual != node[op.dy]) kernel.in_place_input = op.residual;
        // cuDNN accumulates into the output, which is usually the residual's own buffer.
        const Index bytes = node[op.dx].get_type().get_byte_count();
        kernel.run = [&device, op, bytes, run_plan = kernel.run](const KernelArguments& args) {
            void *source = args[op.residual].data, *dx = args[op.dx].data;
            if (source != dx) device.copy_async(dx, source, bytes);
            run_plan(args);
        };
        return kernel;
    };
    const auto create_backward_weights = [plans](const auto& op, const Node& node) {
        Kernel kernel = plans->create_kernel(backward_weights, op, node, op.x, op.dweight, op.dy);
        kernel.stream_index = weight_gradient_stream;
        return kernel;
    };
    register_kernels<ConvolutionInputGradient>(registry, "cudnn", create_backward_data);
    register_kernels<ConvolutionWeightGradient>(registry, "cudnn", create_backward_weights);
}

}  // namespace rung::cuda
