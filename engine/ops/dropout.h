// Zeroes each element with probability `rate`, and scales the others to preserve the mean.
#pragma once

#include "engine/core/random.h"
#include "engine/graph/graph.h"

namespace rung {

// `step` is i32 [1]. The mask depends on `step`, `random` and each element's index in the global
// batch, in which x starts at first_row.
Value dropout(Value x, double rate, Value step, Random random, Index first_row = 0);

// The same op maps dy to dx, so the mask is not stored.
struct Dropout : SingleInputOp {
    static constexpr InputSlot step{1};
    double rate = 0;
    Random random{0};
    Index first_element = 0;

    std::string get_name() const override { return "dropout"; }
    void build_gradient(BackwardContext& context) const override;
};

}  // namespace rung
