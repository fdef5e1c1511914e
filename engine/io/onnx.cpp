// To export a new op, add an overload of convert_op and list the op in `converters`.
#include "engine/io/onnx.h"

#include <cmath>
#include <ranges>
#include <typeindex>

#include "engine/core/error.h"
#include "engine/graph/node_schedule.h"
#include "engine/io/onnx_math.h"
#include "engine/ops/ops.h"
#include "engine/ops/sample_images.h"

namespace rung::onnx {
namespace {

const Integers to_channels_first = {0, 3, 1, 2};
const Integers to_channels_last = {0, 2, 3, 1};

bool is_channels_last(Value value) {
    return value.get_layout() == TensorLayout::nhwc || value.get_layout() == TensorLayout::ohwi;
}

bool has_batch_axis(const Shape& shape) {
    return shape.get_rank() > 0 && shape[0] == dynamic_batch_size;
}

// In the engine's axis order, with `batch_size` for the batch axis.
Integers get_dimensions(const Shape& shape, Index batch_size) {
    Integers sizes(std::from_range, shape);
    if (has_batch_axis(shape)) sizes[0] = batch_size;
    return sizes;
}

Attributes make_window_attributes(const Window& window) {
    return {{"kernel_shape", Integers{window.kernel_height, window.kernel_width}},
            {"strides", Integers(2, window.stride)},
            {"pads", Integers(4, window.padding)}};
}

ValueInfo reshape_value(const ValueInfo& x, const Integers& sizes) {
    return apply_operator("Reshape", {x, x.builder->add_integers(sizes)});
}

ValueInfo transpose_value(const ValueInfo& x, const Integers& permutation) {
    return apply_operator("Transpose", {x}, {{"perm", permutation}});
}

// Output pixel i is the linear interpolation of x at scale * i + offset.
ValueInfo resample_axis(const ValueInfo& x, Index axis, Index input_size, Index size, double scale,
                        double offset) {
    if (input_size == size && scale == 1 && offset == 0) return x;
    ValueInfo total;
    for (const int neighbor : {0, 1}) {
        Integers pixels;
        const Tensor weights(DType::f32, axis == 2 ? Shape{size, 1} : Shape{size});
        for (Index i = 0; i < size; ++i) {
            const double position = scale * static_cast<double>(i) + offset;
            const Index pixel = std::lround(std::floor(position)) + neighbor;
            pixels.push_back(std::clamp<Index>(pixel, 0, input_size - 1));
            if (pixel == pixels.back()) weights.elements().set(i, 1 - std::abs(position - pixel));
        }
        if (neighbor == 1 && std::ranges::count(weights.values<float>(), 0) == size) break;
        const ValueInfo term =
            apply_operator("Gather", {x, x.builder->add_integers(pixels)}, {{"axis", axis}}) *
            x.builder->add_constant(weights);
        total = neighbor == 0 ? term : total + term;
    }
    return total;
}

// The state of one translation. Its methods refer to the current node.
struct Context {
    ModelBuilder& builder;
    const std::map<std::string, ValueInfo>& graph_inputs;
    Node node;
    // By value id. Statistics are a running mean, a running variance and epsilon.
    std::map<int, ValueInfo> values;
    std::map<int, std::tuple<ValueInfo, ValueInfo, float>> statistics;

    void check_op_supported(bool is_supported) const {
        if (!is_supported) throw make_internal_error("no ONNX equivalent for {}", dump({node}));
    }

    // Reduces a batch of identical rows to one row, which broadcasts against the dynamic batch.
    Tensor collapse_batch(const Tensor& constant) const {
        if (!has_batch_axis(constant.get_shape())) return constant;
        const Tensor row = constant.slice_rows(0, 1);
        check_op_supported(std::equal(constant.data() + row.get_byte_count(),
                                      constant.data() + constant.get_byte_count(),
                                      constant.data()));
        return row;
    }

    // Inputs, variables and constants are converted on first use.
    ValueInfo get_value(Value value) {
        if (values.contains(value.get_id())) return values[value.get_id()];
        const ValueSource& source = value.graph().get_source(value);
        if (!source.input_name.empty()) return graph_inputs.at(source.input_name);
        check_op_supported(source.variable || source.constant);
        Tensor tensor =
            source.variable ? source.variable.read_tensor() : collapse_batch(source.constant);
        tensor = tensor.to_dtype(DType::f32);
        if (is_channels_last(value)) tensor = permute_to_channels_first(tensor);
        return values[value.get_id()] = builder.add_constant(tensor);
    }

    ValueInfo operator[](InputSlot slot) { return get_value(node[slot]); }

    // Returns the input in a shape that broadcasts to the output in ONNX's axis order.
    ValueInfo get_broadcast_input(InputSlot slot) {
        const Value value = node[slot];
        if (!is_channels_last(node[Op::primary_output])) {
            check_op_supported(!is_channels_last(value));
        } else if (!is_channels_last(value) && value.get_element_count() != 1) {
            Integers sizes(std::from_range, value.get_shape());
            sizes.insert(sizes.begin(), to_channels_first.size() - sizes.size(), 1);
            return transpose_value(reshape_value(get_value(value), sizes), to_channels_first);
        }
        return get_value(value);
    }

    // An op along an axis must not operate on the batch axis.
    Index convert_axis(int axis) const {
        const Value x = node[SingleInputOp::x];
        check_op_supported(axis > 0 || !has_batch_axis(x.get_shape()));
        return is_channels_last(x) ? to_channels_last[axis] : axis;
    }
};

ValueInfo convert_op(const Unary& op, Context& context) {
    return apply_function(op.function, context[op.x]);
}

ValueInfo convert_op(const Binary& op, Context& context) {
    const ValueInfo lhs = context.get_broadcast_input(op.lhs);
    return apply_function(op.function, lhs, context.get_broadcast_input(op.rhs));
}

ValueInfo convert_op(const Sum& op, Context& context) {
    return sum(context[op.x], context.convert_axis(op.axis));
}

ValueInfo convert_op(const LogSumExp& op, Context& context) {
    return log_sum_exp(context[op.x], context.convert_axis(op.axis));
}

ValueInfo convert_op(const CumSum& op, Context& context) {
    const ValueInfo axis =
        reshape_value(context.builder.add_integers({context.convert_axis(op.axis)}), {});
    return apply_operator("CumSum", {context[op.x], axis}, {{"reverse", Index{op.reverse}}});
}

ValueInfo convert_op(const Slice& op, Context& context) {
    const Shape& shape = context.node[op.x].get_shape();
    const auto axis = static_cast<int>(context.convert_axis(op.axis));
    const Index count = context.node[op.y].get_shape()[op.axis];
    return slice_with_padding(context[op.x],
                              {shape.get_rank(), axis, shape[op.axis], op.first, count});
}

ValueInfo convert_op(const Reshape& op, Context& context) {
    const Value x = context.node[op.x], y = context.node[op.y];
    context.check_op_supported(has_batch_axis(x.get_shape()) == has_batch_axis(y.get_shape()));
    ValueInfo result = context[op.x];
    if (is_channels_last(x) && x.get_shape()[1] * x.get_shape()[2] > 1) {
        result = transpose_value(result, to_channels_last);
    }
    result = reshape_value(result, get_dimensions(y.get_shape(), -1));
    return is_channels_last(y) ? transpose_value(result, to_channels_first) : result;
}

ValueInfo convert_op(const Broadcast& op, Context& context) {
    Integers sizes = get_dimensions(context.node[op.y].get_shape(), 1);
    if (is_channels_last(context.node[op.y])) sizes = {sizes[0], sizes[3], sizes[1], sizes[2]};
    return apply_operator("Expand",
                          {context.get_broadcast_input(op.x), context.builder.add_integers(sizes)});
}

ValueInfo convert_op(const MatMul& op, Context& context) {
    std::vector<Operand> operands = {context[op.lhs], context[op.rhs]};
    if (context.node[op.bias]) operands.emplace_back(context[op.bias]);
    return apply_operator("Gemm", operands,
                          {{"transA", Index{op.transpose_a}}, {"transB", Index{op.transpose_b}}});
}

ValueInfo convert_op(const Convolution& op, Context& context) {
    return apply_operator("Conv", {context[op.x], context[op.weight]},
                          make_window_attributes(op.window));
}

// Emits no operator: BatchNormalization reads the running statistics directly.
ValueInfo convert_op(const BatchNormStatistics& op, Context& context) {
    context.check_op_supported(op.count == 0);
    context.statistics[context.node[op.statistics].get_id()] = {
        context[op.running_mean], context[op.running_variance], static_cast<float>(op.epsilon)};
    return {};
}

ValueInfo convert_op(const BatchNormApply& op, Context& context) {
    const auto& [mean, variance, epsilon] =
        context.statistics.at(context.node[op.statistics].get_id());
    ValueInfo y = apply_operator(
        "BatchNormalization", {context[op.x], context[op.gamma], context[op.beta], mean, variance},
        {{"epsilon", epsilon}});
    if (context.node[op.residual]) y = y + context[op.residual];
    return op.relu ? apply_function(UnaryFunction::relu, y) : y;
}

ValueInfo convert_op(const MaxPool& op, Context& context) {
    return apply_operator("MaxPool", {context[op.x]}, make_window_attributes(op.window));
}

ValueInfo convert_op(const AveragePool& op, Context& context) {
    Attributes attributes = make_window_attributes(op.window);
    attributes["count_include_pad"] = Index{1};
    return apply_operator("AveragePool", {context[op.x]}, attributes);
}

// Supports one image per row, axis-aligned scaling and flips, and no color transform.
ValueInfo convert_op(const SampleImages& op, Context& context) {
    const Shape& shape = context.node[op.images].get_shape();
    const Value transforms = context.node[op.transforms];
    const Tensor& constant = transforms.graph().get_source(transforms).constant;
    context.check_op_supported(constant && has_batch_axis(shape) && shape[3] == 3);
    const std::span<float> t = context.collapse_batch(constant).values<float>();
    constexpr float identity[] = {1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0};
    context.check_op_supported(t[1] == 0 && t[3] == 0 &&
                               std::ranges::equal(t.subspan(transform_color_offset), identity));

    const ImageSampling& sampling = op.sampling;
    ValueInfo pixels = resample_axis(context[op.images], 2, shape[1], sampling.height, t[4], t[5]);
    pixels = resample_axis(pixels, 3, shape[2], sampling.width, t[0], t[2]);
    const auto add_rgb = [&](const double (&rgb)[3]) {
        return context.builder.add_constant(
            Tensor::of({3, 1, 1}, std::vector<float>(rgb, rgb + 3)));
    };
    const ValueInfo centered = minimum(maximum(pixels, 0), 1) - add_rgb(sampling.mean);
    return centered / add_rgb(sampling.stddev);
}

template <class... Ops>
std::map<std::type_index, ValueInfo (*)(Context&)> make_converter_registry() {
    return {{typeid(Ops), [](Context& context) {
                 return convert_op(static_cast<const Ops&>(*context.node.op), context);
             }}...};
}

const auto converters =
    make_converter_registry<Unary, Binary, Sum, LogSumExp, CumSum, Slice, Reshape, Broadcast,
                            MatMul, Convolution, BatchNormStatistics, BatchNormApply, MaxPool,
                            AveragePool, SampleImages>();

}  // namespace

std::vector<ValueInfo> translate_graph(ModelBuilder& builder, Graph& graph,
                                       const std::map<std::string, ValueInfo>& inputs,
                                       const std::vector<Value>& outputs) {
    NodeSchedule schedule{graph, graph.nodes(), outputs};
    schedule.eliminate_dead_nodes();
    Context context{builder, inputs};
    for (const Node& node : schedule.nodes) {
        const Op& op = *node.op;
        context.node = node;
        context.check_op_supported(converters.contains(typeid(op)));
        builder.set_label(node.label);
        context.values[node[Op::primary_output].get_id()] = converters.at(typeid(op))(context);
    }
    builder.set_label("");
    const auto get_value = [&](Value output) { return context.get_value(output); };
    return outputs | std::views::transform(get_value) | std::ranges::to<std::vector>();
}

}  // namespace rung::onnx
