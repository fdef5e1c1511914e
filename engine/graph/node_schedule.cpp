#include "engine/graph/node_schedule.h"

#include <algorithm>

namespace rung {
namespace {

using std::ranges::contains;

std::vector<Value> get_mutated_inputs(const Node& node) {
    std::vector<Value> mutated;
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
        if (node.inputs[i] && node.op->mutates_input(InputSlot{i}))
            mutated.push_back(node.inputs[i]);
    }
    return mutated;
}

bool has_dependency(const Node& later, const Node& earlier) {
    return std::ranges::any_of(later.inputs, [&](Value input) {
        if (input && contains(earlier.outputs, input)) return true;
        if (!input || !contains(earlier.inputs, input)) return false;
        return contains(get_mutated_inputs(later), input) ||
               contains(get_mutated_inputs(earlier), input);
    });
}

}  // namespace

bool has_side_effects(const Node& node) {
    return node.op->has_side_effects() || !get_mutated_inputs(node).empty();
}

int NodeSchedule::find_producer(Value value) const {
    for (int i = 0; i < std::ssize(nodes); ++i) {
        if (contains(nodes[i].outputs, value)) return i;
    }
    return -1;
}

std::vector<int> NodeSchedule::find_consumers(Value value) const {
    std::vector<int> indices;
    for (int i = 0; i < std::ssize(nodes); ++i) {
        if (contains(nodes[i].inputs, value)) indices.push_back(i);
    }
    return indices;
}

std::vector<bool> NodeSchedule::find_invariant_values() const {
    std::vector<bool> invariant(graph.get_value_count());
    for (int id = 0; id < graph.get_value_count(); ++id) {
        const ValueSource& source = graph.get_source({graph, id});
        invariant[id] = source.constant || source.variable;
    }
    for (const Node& node : nodes) {
        for (const Value mutated : get_mutated_inputs(node)) invariant[mutated.get_id()] = false;
    }
    const auto is_invariant = [&](Value value) { return !value || invariant[value.get_id()]; };
    for (const Node& node : nodes) {
        if (has_side_effects(node) || !std::ranges::all_of(node.inputs, is_invariant)) continue;
        for (const Value output : node.outputs) {
            if (output) invariant[output.get_id()] = true;
        }
    }
    return invariant;
}

void NodeSchedule::eliminate_dead_nodes() {
    std::vector<bool> live(graph.get_value_count());
    const auto is_live = [&](Value value) { return value && live[value.get_id()]; };
    for (const Value result : results) live[result.get_id()] = true;
    std::vector<Node> live_nodes;
    for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
        if (!has_side_effects(*node) && std::ranges::none_of(node->outputs, is_live)) continue;
        for (const Value input : node->inputs) {
            if (input) live[input.get_id()] = true;
        }
        live_nodes.push_back(std::move(*node));
    }
    nodes.assign(live_nodes.rbegin(), live_nodes.rend());
}

void NodeSchedule::eliminate_empty_nodes() {
    const auto is_empty = [](Value value) { return value && value.get_element_count() == 0; };
    const auto is_null_or_empty = [&](Value value) { return !value || is_empty(value); };
    std::erase_if(nodes, [&](const Node& node) {
        return !has_side_effects(node) && std::ranges::all_of(node.outputs, is_null_or_empty);
    });
    for (Node& node : nodes) {
        if (std::ranges::none_of(node.inputs, is_empty)) continue;
        node.op = std::make_shared<Zero>();
        node.inputs.clear();
        std::erase_if(node.outputs, is_null_or_empty);
    }
}

void NodeSchedule::hoist_early_nodes() {
    for (auto node = nodes.begin(); node != nodes.end(); ++node) {
        if (!node->op->is_scheduled_early()) continue;
        auto position = node;
        while (position != nodes.begin() && !has_dependency(*node, position[-1])) --position;
        std::rotate(position, node, node + 1);
    }
}

}  // namespace rung
