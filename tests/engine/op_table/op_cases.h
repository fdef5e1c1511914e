// The table of op test cases, shared by the gradient checks and by the tests of every backend.
#pragma once

#include <functional>

#include "engine/nn/layers.h"

namespace rung::testing {

struct CaseInput {
    Shape shape;
    double low = -1;
    double high = 1;
    // An input with a fixed dtype is not differentiated.
    std::optional<DType> dtype;
};

struct OpCase {
    std::string name;
    std::vector<CaseInput> inputs;
    std::function<Value(const Layers&, const std::vector<Value>&)> build_graph;
    // Whether networks apply it to bf16 activations.
    bool supports_bf16 = false;
    // False at a non-differentiable point or with cancellation, where finite differences fail.
    bool is_well_conditioned = true;
};

std::vector<OpCase> make_op_cases();

}  // namespace rung::testing
