// Losses, as graph expressions of a head's log probabilities, and their target distributions.
#pragma once

#include <functional>

#include "models/heads/head.h"

namespace rung {

// Every Value has one row per sample of this rank.
struct LossInputs {
    const ConfiguredHead& configured_head;
    Value parameters;
    Value log_p;
    Value labels;
    Value weights;  // [batch, 1], or null if all are 1
    ProcessGroup* process_group = nullptr;

    // Returns matrix[label] for each sample, as [batch, classes].
    Value select_label_rows(const ClassMatrix& matrix) const;
};

// Returns f64 [batch, 1], multiplied by the option "weight" but not by batch.weights.
Value compute_sample_losses(const ComponentConfig& loss, const LossInputs& batch);

std::vector<ComponentSchema> get_loss_schemas();
bool is_loss_compatible(const std::string& loss_name, const Head& head);

// Row y, column i holds entry(y, i).
using MatrixEntry = std::function<double(double y, double i)>;
ClassMatrix make_class_matrix(Index classes, const MatrixEntry& entry);

// Row y is the target q of class y, and sums to 1. `target` is a name or a custom matrix.
ClassMatrix make_target_matrix(const OptionValue& target, Index classes);
std::vector<std::string> get_target_names();

}  // namespace rung
