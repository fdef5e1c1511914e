#include "engine/graph/graph.h"

#include <algorithm>
#include <utility>

#include "engine/core/error.h"

namespace rung {
namespace {

std::string format_values(const std::vector<Value>& values, auto format_value) {
    std::string text;
    for (const Value value : values) {
        text += (text.empty() ? "" : ", ") + (value ? format_value(value) : "none");
    }
    return text;
}

std::string format_type(Value value) { return value.get_type().to_string(); }
std::string format_id(Value value) { return format_text("%{}", value.get_id()); }
std::string format_definition(Value value) { return format_id(value) + " " + format_type(value); }

}  // namespace

Graph& Value::graph() const {
    if (graph_ == nullptr) throw make_internal_error("expected a tensor operand, got a null Value");
    return *graph_;
}

const TensorType& Value::get_type() const { return graph().get_source(*this).type; }
TensorLayout Value::get_layout() const { return graph().get_source(*this).layout; }

void Op::build_gradient(BackwardContext& /*context*/) const {
    throw make_internal_error("op {} is not differentiable; expected an override of build_gradient",
                              get_name());
}

DType Op::get_dispatch_dtype(const Node& node) const {
    for (const Value operand : node.inputs.empty() ? node.outputs : node.inputs) {
        if (operand) return operand.get_dtype();
    }
    return DType::f32;
}

void Node::bind_operand(const OperandBinding& binding) {
    std::vector<Value>& operands = binding.is_output ? outputs : inputs;
    if (binding.index >= std::ssize(operands)) operands.resize(binding.index + 1);
    operands[binding.index] = binding.value;
}

Value Graph::input(const std::string& name, const TensorType& type) {
    if (name.empty() || std::ranges::contains(sources_, name, &ValueSource::input_name)) {
        throw make_internal_error("an input name must be non-empty and unique, got \"{}\"", name);
    }
    return add_source({.type = type, .input_name = name});
}

Value Graph::constant(const Tensor& tensor) {
    return add_source({.type = tensor.get_type(), .constant = tensor});
}

Value Graph::add_filled_constant(DType dtype, const Shape& shape, double value) {
    const Tensor tensor(dtype, shape);
    const Index element_count = tensor.get_element_count();
    for (Index i = 0; i < element_count; ++i) tensor.elements().set(i, value);
    return constant(tensor);
}

Value Graph::add_variable(const Variable& variable) {
    // One value per variable, so that its gradients accumulate and its consumers can be found.
    for (int id = 0; id < get_value_count(); ++id) {
        if (sources_[id].variable == variable) return {*this, id};
    }
    return add_source({variable.get_type(), {}, {}, variable, variable.get_layout()});
}

void Graph::set_layout(Value value, TensorLayout layout) {
    if (std::exchange(sources_[value.get_id()].layout, layout) == layout) return;
    for (const Node& node : nodes_) {
        if (std::ranges::contains(node.inputs, value) || std::ranges::contains(node.outputs, value))
            propagate_layout(node);
    }
}

void Graph::propagate_layout(const Node& node) {
    if (!node.op->preserves_layout()) return;
    const Value y = node[Op::primary_output];
    for (const Value x : node.inputs) {
        if (!x || x.get_shape().get_rank() != y.get_shape().get_rank()) continue;
        if (y.get_layout() == TensorLayout::plain) set_layout(y, x.get_layout());
        if (x.get_layout() == TensorLayout::plain) set_layout(x, y.get_layout());
    }
}

void Graph::check_operands(bool is_valid, std::string_view op, std::string_view expected,
                           const std::vector<Value>& actual) const {
    if (is_valid) return;
    throw make_internal_error("expected {}, got {}", expected, format_values(actual, format_type))
        .with_location(std::string(op) + (label_.empty() ? "" : " at " + label_));
}

void Graph::append_node(Node node) {
    const std::string name = node.op->get_name();
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
        const Value input = node.inputs[i];
        if (!input) continue;
        check_operands(&input.graph() == this, name, "operands of the same graph", {input});
        check_operands(!node.op->mutates_input(InputSlot{i}) || get_source(input).variable, name,
                       "a variable as the mutated operand", {input});
    }
    propagate_layout(nodes_.emplace_back(std::move(node)));
}

Value Graph::append_node_with_output(Node node, const TensorType& type) {
    const Value output = add_value(type);
    node.bind_operand({Op::primary_output, output});
    append_node(std::move(node));
    return output;
}

Value Graph::add_source(ValueSource source) {
    sources_.push_back(std::move(source));
    return {*this, get_value_count() - 1};
}

std::string dump(const std::vector<Node>& nodes) {
    std::string text;
    for (const Node& node : nodes) {
        if (!node.outputs.empty()) text += format_values(node.outputs, format_definition) + " = ";
        text += format_text("{}({})", node.op->get_name(), format_values(node.inputs, format_id));
        text += node.label.empty() ? "\n" : "  # " + node.label + "\n";
    }
    return text;
}

}  // namespace rung
