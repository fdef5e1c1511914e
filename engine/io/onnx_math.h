// The engine's elementwise functions as ONNX operators. ONNX has no log1p, expm1, erfc or atan2,
// and its runtimes compute in float32, so these use formulas that are stable in that precision.
// Heads are composed of these functions, and therefore need no ONNX code.
#pragma once

#include "engine/io/onnx_builder.h"
#include "engine/ops/scalar_math.h"

namespace rung::onnx {

ValueInfo apply_function(UnaryFunction function, const ValueInfo& x);
ValueInfo apply_function(BinaryFunction function, const ValueInfo& a, const ValueInfo& b);

ValueInfo sum(const ValueInfo& x, Index axis);
ValueInfo log_sum_exp(const ValueInfo& x, Index axis);

// For probabilities `p` of shape [batch, length]: the cumulative minimum outward from each row's
// mode. Rounding may reverse the order of two nearly equal neighbors; this makes them equal.
ValueInfo enforce_unimodality(const ValueInfo& p, Index length);

}  // namespace rung::onnx
