// Model code looks like eager computation, but each call only appends a node to a graph. The nodes
// are in topological order. A Program compiles and replays them.
#pragma once

#include <deque>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "engine/core/tensor.h"
#include "engine/graph/variable.h"

namespace rung {

class BackwardContext;
class Graph;
class ProcessGroup;
struct Node;

// A symbolic tensor, computed when the graph runs. A null Value is an omitted optional operand.
class Value {
public:
    Value() = default;
    Value(Graph& graph, int id) : graph_(&graph), id_(id) {}

    explicit operator bool() const { return graph_ != nullptr; }
    bool operator==(const Value&) const = default;
    Graph& graph() const;
    int get_id() const { return id_; }
    const TensorType& get_type() const;
    TensorLayout get_layout() const;
    const Shape& get_shape() const { return get_type().shape; }
    DType get_dtype() const { return get_type().dtype; }
    Index get_element_count() const { return get_shape().get_element_count(); }

private:
    Graph* graph_ = nullptr;
    int id_ = -1;
};

// Each op names its operands with constants of these types, as in node[Convolution::weight]. They
// are enums because CUDA device code can read only scalar constants.
enum class InputSlot : int { none = -1 };
enum class OutputSlot : int {};

RUNG_HOST_DEVICE constexpr int get_index(InputSlot slot) { return static_cast<int>(slot); }
RUNG_HOST_DEVICE constexpr int get_index(OutputSlot slot) { return static_cast<int>(slot); }

// An op is a struct of attributes and operand names. Backends find its kernel by its type.
struct Op {
    // The only differentiable output, and the only one that may be computed in place.
    static constexpr OutputSlot primary_output{0};

    virtual ~Op() = default;
    virtual std::string get_name() const = 0;
    // Appends the nodes that propagate the gradient of the primary output to the inputs.
    virtual void build_gradient(BackwardContext& context) const;
    // The dtype in the KernelKey. By default, that of the first non-null operand.
    virtual DType get_dispatch_dtype(const Node& node) const;
    // Whether that input is a variable that the op updates in place.
    virtual bool mutates_input(InputSlot /*slot*/) const { return false; }
    // Whether the node must run even if its outputs are unused. Mutating an input implies that.
    virtual bool has_side_effects() const { return false; }
    // Whether to hoist the node to the earliest position that its dependencies allow.
    virtual bool is_scheduled_early() const { return false; }
    // Whether the primary output and the inputs of the same rank share one TensorLayout.
    virtual bool preserves_layout() const { return false; }
    // Non-null for a collective op.
    virtual ProcessGroup* get_process_group() const { return nullptr; }
    // Twice the multiplication count of the direct algorithm, for profiles.
    virtual double count_flops(const Node& /*node*/) const { return 0; }
};

struct SingleInputOp : Op {
    static constexpr InputSlot x{0};
    static constexpr OutputSlot y{0};

    bool preserves_layout() const override { return true; }
};

struct OperandBinding {
    OperandBinding(InputSlot slot, Value value) : index(get_index(slot)), value(value) {}
    OperandBinding(OutputSlot slot, Value value)
        : index(get_index(slot)), value(value), is_output(true) {}

    int index;
    Value value;
    bool is_output = false;
};

using Bindings = std::initializer_list<OperandBinding>;

struct Node {
    std::shared_ptr<const Op> op;
    std::vector<Value> inputs;
    std::vector<Value> outputs;
    std::string label;  // the layer name

    Value& operator[](InputSlot slot) { return inputs.at(get_index(slot)); }
    Value& operator[](OutputSlot slot) { return outputs.at(get_index(slot)); }
    const Value& operator[](InputSlot slot) const { return inputs.at(get_index(slot)); }
    const Value& operator[](OutputSlot slot) const { return outputs.at(get_index(slot)); }

    // Sets an operand, and extends `inputs` or `outputs` with null values if necessary.
    void bind_operand(const OperandBinding& binding);
    DType get_dispatch_dtype() const { return op->get_dispatch_dtype(*this); }

    // Null if the op has another type.
    template <class SomeOp>
    const SomeOp* get_op_if() const {
        return dynamic_cast<const SomeOp*>(op.get());
    }
};

template <class SomeOp>
Node make_node(const SomeOp& op, Bindings bindings, std::string label = {}) {
    Node node{std::make_shared<SomeOp>(op), {}, {}, std::move(label)};
    for (const OperandBinding& binding : bindings) node.bind_operand(binding);
    return node;
}

// The origin of a value: an input, a constant, a variable or, if none is set, a node.
struct ValueSource {
    TensorType type;
    std::string input_name;
    Tensor constant;
    Variable variable;
    TensorLayout layout = TensorLayout::plain;
};

class Graph {
public:
    Graph() = default;
    Graph(const Graph&) = delete;
    Graph& operator=(const Graph&) = delete;

    // The caller writes it through Program::input before each run.
    Value input(const std::string& name, const TensorType& type);
    Value constant(const Tensor& tensor);
    Value add_filled_constant(DType dtype, const Shape& shape, double value);
    Value add_variable(const Variable& variable);
    // A value for a node to compute.
    Value add_value(const TensorType& type) { return add_source({.type = type}); }

    template <class SomeOp>
    void append_node(const SomeOp& op, Bindings operands) {
        append_node(make_node(op, operands, label_));
    }

    // Appends a node whose primary output is a new value of `type`, and returns that value.
    template <class SomeOp>
    Value apply_op(const SomeOp& op, Bindings operands, const TensorType& type) {
        return append_node_with_output(make_node(op, operands, label_), type);
    }

    // Also applies to the values that are connected to `value` by layout-preserving ops.
    void set_layout(Value value, TensorLayout layout);
    // Labels the nodes that are appended from now on, in dumps, profiles and errors.
    void set_label(std::string label) { label_ = std::move(label); }
    // Throws unless `is_valid`, with the label, the op, `expected` and the types of `actual`.
    void check_operands(bool is_valid, std::string_view op, std::string_view expected,
                        const std::vector<Value>& actual) const;

    const std::vector<Node>& nodes() const { return nodes_; }
    int get_value_count() const { return static_cast<int>(sources_.size()); }
    const ValueSource& get_source(Value value) const { return sources_[value.get_id()]; }

private:
    void append_node(Node node);
    Value append_node_with_output(Node node, const TensorType& type);
    Value add_source(ValueSource source);
    void propagate_layout(const Node& node);

    std::deque<ValueSource> sources_;  // a deque keeps references to shapes valid as it grows
    std::vector<Node> nodes_;
    std::string label_;
};

// Appends a SingleInputOp, and returns its output, which has the dtype of x.
template <class SomeOp>
Value apply_single_input_op(const SomeOp& op, Value x, const Shape& shape) {
    return x.graph().apply_op(op, {{SomeOp::x, x}}, {x.get_dtype(), shape});
}

// One line per node, such as "%7 f32[8, 2] = tanh(%6)  # head.mu".
std::string dump(const std::vector<Node>& nodes);

}  // namespace rung
