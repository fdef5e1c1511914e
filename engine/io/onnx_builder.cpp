// The field numbers are those of onnx.proto.
#include "engine/io/onnx_builder.h"

#include <climits>
#include <protozero/pbf_writer.hpp>

#include "engine/core/error.h"

namespace rung::onnx {
namespace {

using Writer = protozero::pbf_writer;

constexpr Index ir_version = 7;  // the first that supports the opset
constexpr Index opset_version = 13;

enum GraphField { node_field = 1, name_field, tensor_field = 5, input_field = 11, output_field };

void write_attribute(Writer writer, const Attributes::value_type& attribute) {
    enum Field { name = 1, float_value, int_value, int_values = 8, type = 20 };
    enum Type { float_type = 1, int_type, ints_type = 7 };
    writer.add_string(name, attribute.first);
    if (const auto* integer = std::get_if<Index>(&attribute.second)) {
        writer.add_int64(int_value, *integer);
        writer.add_enum(type, int_type);
    } else if (const auto* real = std::get_if<float>(&attribute.second)) {
        writer.add_float(float_value, *real);
        writer.add_enum(type, float_type);
    } else {
        for (const Index i : std::get<Integers>(attribute.second)) writer.add_int64(int_values, i);
        writer.add_enum(type, ints_type);
    }
}

// ValueInfoProto {name, type {tensor_type {elem_type, shape {dim {dim_value or dim_param}...}}}}
void write_value_info(std::string& graph, GraphField field, const std::string& name,
                      ElementType element_type, const Integers& row_shape) {
    Writer graph_writer(graph);
    Writer value_info(graph_writer, field);
    value_info.add_string(1, name);
    Writer type(value_info, 2);
    Writer tensor_type(type, 1);
    tensor_type.add_int64(1, element_type);
    Writer shape(tensor_type, 2);
    Writer(shape, 1).add_string(2, "batch");
    for (const Index size : row_shape) Writer(shape, 1).add_int64(1, size);
}

void check_model_size(std::size_t byte_count) {
    if (byte_count <= INT_MAX) return;
    throw make_unsupported_error("model size of {} bytes exceeds the ONNX limit of 2 GB",
                                 byte_count)
        .with_hint("Use a smaller model.");
}

}  // namespace

ValueInfo ModelBuilder::make_unique_value(const std::string& kind) {
    return {this, format_text("{}{}{}_{}", label_, label_.empty() ? "" : "/", kind, name_count_++)};
}

ValueInfo ModelBuilder::add_input(const std::string& name, ElementType type,
                                  const Integers& row_shape) {
    write_value_info(graph_, input_field, name, type, row_shape);
    return {this, name};
}

void ModelBuilder::add_output(const std::string& name, const ValueInfo& value,
                              const Integers& row_shape) {
    add_node("Identity", {value}, {this, name}, {});
    write_value_info(graph_, output_field, name, float32, row_shape);
}

ValueInfo ModelBuilder::add_initializer(ElementType type, const Integers& shape,
                                        std::span<const std::byte> data) {
    enum Field { dims = 1, data_type, name = 8, raw_data };
    check_model_size(data.size());
    ValueInfo value = make_unique_value("constant");
    Writer graph(graph_);
    Writer tensor(graph, tensor_field);
    for (const Index size : shape) tensor.add_int64(dims, size);
    tensor.add_int64(data_type, type);
    tensor.add_string(name, value.name);
    tensor.add_bytes(raw_data, reinterpret_cast<const char*>(data.data()), data.size());
    return value;
}

ValueInfo ModelBuilder::add_constant(const Tensor& tensor) {
    const Tensor stored = tensor.to_dtype(get_accumulator_dtype(tensor.get_dtype()));
    return add_initializer(stored.get_dtype() == DType::f64 ? float64 : float32,
                           Integers(std::from_range, stored.get_shape()),
                           std::span(stored.data(), stored.get_byte_count()));
}

ValueInfo ModelBuilder::add_integers(const Integers& values) {
    return add_initializer(int64, {std::ssize(values)}, std::as_bytes(std::span(values)));
}

ValueInfo ModelBuilder::add_scalar(double value) {
    const auto rounded = static_cast<float>(value);
    ValueInfo& info = scalars_[rounded];
    if (!info.builder) info = add_initializer(float32, {}, std::as_bytes(std::span(&rounded, 1)));
    return info;
}

void ModelBuilder::add_node(const std::string& op, const std::vector<ValueInfo>& inputs,
                            const ValueInfo& output, const Attributes& attributes) {
    enum Field { input_name = 1, output_name, name, op_type, attribute };
    Writer graph(graph_);
    Writer node(graph, node_field);
    for (const ValueInfo& input : inputs) node.add_string(input_name, input.name);
    node.add_string(output_name, output.name);
    node.add_string(name, output.name);
    node.add_string(op_type, op);
    for (const auto& entry : attributes) write_attribute(Writer(node, attribute), entry);
}

ValueInfo ModelBuilder::add_operator(const std::string& op, const std::vector<ValueInfo>& inputs,
                                     const Attributes& attributes) {
    ValueInfo result = make_unique_value(op);
    add_node(op, inputs, result, attributes);
    return result;
}

std::string ModelBuilder::serialize_model(
    const std::map<std::string, std::string>& metadata) const {
    enum Field { version = 1, producer_name, graph = 7, opset_import, metadata_props = 14 };
    check_model_size(graph_.size());  // protozero's lengths have 32 bits
    std::string bytes, graph_name;
    Writer(graph_name).add_string(name_field, "rung");
    Writer model(bytes);
    model.add_int64(version, ir_version);
    model.add_string(producer_name, "rung");
    model.add_bytes_vectored(graph, graph_name, graph_);
    Writer opset(model, opset_import);
    opset.add_string(1, "");  // the default domain
    opset.add_int64(2, opset_version);
    opset.commit();
    for (const auto& [key, value] : metadata) {
        Writer entry(model, metadata_props);
        entry.add_string(1, key);
        entry.add_string(2, value);
    }
    check_model_size(bytes.size());
    return bytes;
}

ValueInfo apply_operator(const std::string& op, const std::vector<Operand>& operands,
                         const Attributes& attributes) {
    const auto is_value = [](const Operand& operand) { return operand.value.builder != nullptr; };
    ModelBuilder& builder = *std::ranges::find_if(operands, is_value)->value.builder;
    std::vector<ValueInfo> inputs;
    inputs.reserve(operands.size());
    for (const Operand& operand : operands) {
        inputs.push_back(is_value(operand) ? operand.value : builder.add_scalar(operand.scalar));
    }
    return builder.add_operator(op, inputs, attributes);
}

ValueInfo slice_with_padding(ValueInfo x, const SliceWindow& window) {
    ModelBuilder& builder = *x.builder;
    const Index start = std::clamp<Index>(window.first, 0, window.length);
    const Index end = std::clamp<Index>(window.first + window.count, 0, window.length);
    if (end - start < window.length) {
        x = apply_operator("Slice", {x, builder.add_integers({start}), builder.add_integers({end}),
                                     builder.add_integers({window.axis})});
    }
    if (end - start == window.count) return x;
    Integers pads(2 * Index{window.rank});
    pads[window.axis] = std::clamp<Index>(-window.first, 0, window.count);
    pads[window.rank + window.axis] = window.count - pads[window.axis] - (end - start);
    return apply_operator("Pad", {x, builder.add_integers(pads), window.fill});
}

}  // namespace rung::onnx
