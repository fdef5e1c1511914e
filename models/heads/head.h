// A head is two functions: from features to distribution parameters, and from those to log
// probabilities. Both are f64 graph expressions, so a head needs no kernel and no gradient code.
//
// To add a head, write a file like softmax.cpp in this directory and add one line to head.cpp.
#pragma once

#include "engine/nn/layers.h"
#include "engine/ops/ops.h"
#include "models/registry/component.h"

namespace rung {

struct HeadSetting {
    ComponentConfig config;  // with defaults applied
    Index classes = 0;
};

// The calibration parameters. shift = 0 with all others 1 is the identity.
struct Adjustment {
    Value spread, power;  // scale becomes spread * scale^power
    // slope and shift are fitted only to restore class frequencies after rebalancing.
    Value slope;
    Value shift;  // one element per head parameter
};

// For parameters (location, scale). The result is again such a pair, so it stays unimodal.
Value adjust_location_and_scale(Value parameters, const Adjustment& adjustment);
// For logits: temperature scaling by `spread`, and a shift per logit.
Value adjust_logits(Value logits, const Adjustment& adjustment);

struct Head {
    ComponentSchema info;
    // [batch, features] -> [batch, parameters]. The mean of valid rows must be a valid row.
    Value (*parameters)(Value features, const Layers& layers, const HeadSetting& setting);
    // [batch, parameters] -> [batch, classes]
    Value (*log_probabilities)(Value parameters, const HeadSetting& setting);
    bool always_unimodal = false;
    Value (*calibrated)(Value parameters, const Adjustment& adjustment) = adjust_location_and_scale;

    // The remaining members are optional.
    // Converts from the paper's parameterization, such as a probability to its logit.
    Value (*from_paper_parameters)(Value paper_parameters) = nullptr;
    // For regression heads: the predicted class index as a real number, [batch, 1].
    Value (*get_point_estimate)(Value parameters) = nullptr;
    // For heads that model the K - 1 binary events y > k: their logits.
    Value (*get_binary_logits)(Value parameters) = nullptr;
    // Whether the event y > k is conditioned on y >= k.
    bool is_conditional = false;
};

std::vector<Head> all_heads();
std::vector<ComponentSchema> get_head_schemas();

// A head with its options and class count.
struct ConfiguredHead {
    HeadSetting setting;
    Head head;

    // Throws a config error for an unknown name or an invalid option.
    ConfiguredHead(const ComponentConfig& config, Index classes);

    Value compute_log_probabilities(Value parameters) const {
        return head.log_probabilities(parameters, setting);
    }
};

// A linear layer whose output is cast to f64.
Value linear_f64(const Layers& layers, const std::string& name, Value features, Index outputs,
                 bool bias = true);

// The constant [0, 1, ..., count - 1].
Value make_class_indices(Graph& graph, Index count);

// log P(a < Z < b) for a standard logistic Z.
Value compute_logistic_log_mass(Value a, Value b);

}  // namespace rung
