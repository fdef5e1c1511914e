// Runs the table of op cases. Errors are relative to the L2 norm of the expected tensor.
#pragma once

#include "engine/graph/program.h"
#include "tests/engine/op_table/op_cases.h"

namespace rung::testing {

struct CheckOptions {
    DType dtype = DType::f32;
    double tolerance = 2e-5;
    // Also rounds the weights. A backend that computes in bf16 then has the same ReLU masks and
    // max-pool indices as the reference.
    bool round_inputs_to_bf16 = false;
    ProgramOptions program;
};

// Returns the output in prediction mode; the output, gradients and running statistics in training
// mode; and the weights after two optimizer steps.
StateDict run_case(const OpCase& op_case, Backend& backend, const CheckOptions& options);

void check_against_reference(const std::vector<Backend*>& backends, const CheckOptions& options);
void check_against_finite_differences(const OpCase& op_case);

// |actual - expected| / |expected|, or NaN if either contains a NaN.
double compute_relative_error(const Tensor& actual, const Tensor& expected);

}  // namespace rung::testing
