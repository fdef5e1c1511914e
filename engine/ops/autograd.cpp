#include "engine/ops/autograd.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "engine/ops/elementwise.h"

namespace rung {

std::vector<Value> gradients(Value loss, const std::vector<Value>& values) {
    Graph& graph = loss.graph();

    // Only values downstream of `values` require a gradient, so frozen layers have no cost.
    std::vector<bool> requires_gradient(graph.get_value_count());
    const auto is_required = [&](Value x) { return x && requires_gradient[x.get_id()]; };
    for (const Value value : values) requires_gradient[value.get_id()] = true;
    std::vector<Node> tape;
    for (const Node& node : graph.nodes()) {
        const Value output = node.outputs.empty() ? Value() : node[Op::primary_output];
        if (!output || std::ranges::none_of(node.inputs, is_required)) continue;
        requires_gradient[output.get_id()] = true;
        tape.push_back(node);
    }

    std::vector<Value> totals(graph.get_value_count());
    totals[loss.get_id()] = graph.add_filled_constant(loss.get_dtype(), loss.get_shape(), 1);
    for (const Node& node : std::views::reverse(tape)) {
        BackwardContext context(node, requires_gradient, totals);
        graph.set_label(node.label);
        if (context.get_output_gradient()) node.op->build_gradient(context);
    }
    graph.set_label("");

    std::vector<Value> results;
    for (const Value value : values) {
        const auto& [dtype, shape] = value.get_type();
        const Value total = totals[value.get_id()];
        results.push_back(total ? total : graph.add_filled_constant(dtype, shape, 0));
    }
    return results;
}

void BackwardContext::accumulate_gradient(InputSlot slot, Value gradient) {
    if (!needs_input_gradient(slot)) return;
    get_graph().check_operands(gradient.get_type() == node_[slot].get_type(), node_.op->get_name(),
                               "an input and a gradient of equal type", {node_[slot], gradient});
    Value& total = gradients_[node_[slot].get_id()];
    total = total ? total + gradient : gradient;
}

Value BackwardContext::take_gradient(InputSlot slot) {
    return std::exchange(gradients_[node_[slot].get_id()], Value());
}

}  // namespace rung
