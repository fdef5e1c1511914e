// The nodes of one program in execution order, during compilation. A backend rewrites them to fuse
// adjacent nodes or to insert its own ops; dead nodes are eliminated afterwards.
#pragma once

#include "engine/graph/graph.h"

namespace rung {

// y = x. Each result of a program is the output of a Copy.
struct Copy : SingleInputOp {
    std::string get_name() const override { return "copy"; }
};

// Sets all its outputs to zero.
struct Zero : Op {
    std::string get_name() const override { return "zero"; }
};

struct NodeSchedule {
    Graph& graph;
    std::vector<Node> nodes;
    std::vector<Value> results;

    // Indices into `nodes`. The producer of an input, a constant or a variable is -1.
    int find_producer(Value value) const;
    std::vector<int> find_consumers(Value value) const;

    // By value id: whether it depends only on constants and on variables that this program does not
    // mutate. Such values, like the packed weights in inference, are computed once and cached.
    std::vector<bool> find_invariant_values() const;

    void eliminate_dead_nodes();
    // A rank's shard of a batch may be empty. Its batch reductions then become Zero nodes and its
    // other nodes are removed, so that no kernel receives an empty tensor.
    void eliminate_empty_nodes();
    // Updating a weight directly after its last use frees its gradient while that is in cache.
    void hoist_early_nodes();
};

// Whether the node mutates a variable or its op has other side effects.
bool has_side_effects(const Node& node);

}  // namespace rung
