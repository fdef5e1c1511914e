// A model is a backbone and a head:
//
//     inputs -> features -> head parameters -> (calibration) -> probabilities
//
// This header builds the trained part. uncertainty/calibration.h continues from the parameters.
#pragma once

#include "models/backbones/backbone.h"
#include "models/registry/component.h"

namespace rung {

struct Architecture {
    BackboneConfig backbone;
    ComponentConfig head{"normal"};
    Index classes = 0;
};

struct LossConfig {
    // Summed, each multiplied by its option "weight". Empty selects get_default_losses(head).
    std::vector<ComponentConfig> losses;
    // A weight per class for the losses of its samples, or empty.
    std::vector<double> class_weights;
};

// The transport loss plus 0.1 times the cross-entropy, unless the head has a specific loss.
std::vector<ComponentConfig> get_default_losses(const ComponentConfig& head);

// Throws a config error unless `matrix` is classes x classes, finite and non-negative. In both
// checks, classes = 0 means that the class count is not yet known.
void check_class_matrix(const ClassMatrix& matrix, const std::string& name, Index classes);
// Throws a config error for an invalid name, option or matrix, or a loss incompatible with `head`.
void check_head_and_losses(const ComponentConfig& head, const std::vector<ComponentConfig>& losses,
                           Index classes);

bool is_always_unimodal(const Architecture& architecture);

struct NetworkOutput {
    BackboneOutput backbone;
    Value head_parameters;  // f64 [batch, parameters]; TTA and ensembles average these
};

NetworkOutput build_network(const Architecture& architecture, Value inputs, const Layers& layers);
// The same, for callers that need only NetworkOutput::head_parameters.
Value head_parameters(const Architecture& architecture, Value inputs, const Layers& layers);

// An f64 scalar: the mean loss over the global batch, of which `layers` may hold one rank's shard.
// `labels` is i32 [batch].
Value batch_loss(const Architecture& architecture, const LossConfig& loss_config, Value parameters,
                 Value labels, const Layers& layers);

}  // namespace rung
