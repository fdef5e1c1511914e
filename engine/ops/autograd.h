// Reverse-mode automatic differentiation. The nodes are visited in reverse order, and each op
// appends the nodes of its gradient to the same graph.
#pragma once

#include "engine/graph/graph.h"

namespace rung {

// The gradient of sum(loss) with respect to each of `values`; zeros if it does not depend on one.
std::vector<Value> gradients(Value loss, const std::vector<Value>& values);

// The view of a forward node that Op::build_gradient receives.
class BackwardContext {
public:
    // Both vectors are indexed by value id.
    BackwardContext(const Node& node, const std::vector<bool>& requires_gradient,
                    std::vector<Value>& gradients)
        : node_(node), requires_gradient_(requires_gradient), gradients_(gradients) {}

    Value operator[](InputSlot slot) const { return node_[slot]; }
    Value operator[](OutputSlot slot) const { return node_[slot]; }
    Graph& get_graph() const { return node_[Op::primary_output].graph(); }
    Value get_output_gradient() const { return gradients_[node_[Op::primary_output].get_id()]; }

    bool needs_input_gradient(InputSlot slot) const {
        return node_[slot] && requires_gradient_[node_[slot].get_id()];
    }
    // Has no effect unless needs_input_gradient(slot).
    void accumulate_gradient(InputSlot slot, Value gradient);
    // Accumulates the output of a new node, which has the type of that input.
    template <class SomeOp>
    void accumulate_gradient(InputSlot slot, const SomeOp& op, Bindings operands) {
        accumulate_gradient(slot, get_graph().apply_op(op, operands, node_[slot].get_type()));
    }
    // Removes and returns the gradient accumulated so far, or null, for ops that fuse the addition.
    Value take_gradient(InputSlot slot);

private:
    const Node& node_;
    const std::vector<bool>& requires_gradient_;
    std::vector<Value>& gradients_;
};

}  // namespace rung
