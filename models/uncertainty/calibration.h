// Maps head parameters to calibrated probabilities.
//
// Calibration adjusts the parameters (for the normal head, it rescales sigma) and never the
// probabilities, so a unimodal head stays unimodal.
#pragma once

#include <span>
#include <vector>

#include "engine/graph/program.h"
#include "models/model.h"

namespace rung {

// [spread, power], or [spread, power, slope, shift...]; see Adjustment. Empty is the identity.
using Calibration = std::vector<double>;

// Maximizes the likelihood of held-out `labels`, given f64 [rows, parameters] from head_parameters.
// Set `rebalanced` after training with class weights or balanced sampling: a slope and a shift are
// then fitted too, which restore the original class frequencies.
Calibration fit_calibration(const Architecture& architecture, const Tensor& parameters,
                            std::span<const std::int32_t> labels, bool rebalanced, int threads = 1);

// Graph expressions for the calibrated parameters, and for their f64 [batch, classes] output.
Value calibrate_parameters(const Architecture& architecture, const Calibration& calibration,
                           Value parameters);
Value compute_calibrated_log_probabilities(const Architecture& architecture,
                                           const Calibration& calibration, Value parameters);

// f32 [rows, classes], computed in f64 on the host and rounded once.
Tensor compute_class_probabilities(const Architecture& architecture, const Calibration& calibration,
                                   const Tensor& parameters, int threads = 1);

// compute_class_probabilities, compiled once for up to max_shape[0] rows. A call does not allocate.
class ProbabilityPass {
public:
    ProbabilityPass(const Architecture& architecture, const Calibration& calibration,
                    const Shape& max_shape);

    Index get_max_rows() const { return program_->output().get_shape()[0]; }
    void compute_probabilities(const Tensor& parameters, const Tensor& probabilities);

private:
    bool always_unimodal_;
    std::unique_ptr<Backend> backend_;
    std::optional<Program> program_;
};

}  // namespace rung
