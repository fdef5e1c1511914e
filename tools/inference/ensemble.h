// Builds one graph that evaluates every ensemble member on every test-time augmentation view.
//
// A mixture of unimodal distributions can be multimodal, so the head parameters are averaged
// instead of the probabilities.
#pragma once

#include "engine/nn/layers.h"
#include "tools/inference/model_file.h"

namespace rung {

// Returns the prefix of a member's weight names, such as "member0.", or "" if it is the only one.
std::string get_member_prefix(const Model& model, Index member);

// Returns the member's weights, without the prefix.
StateDict get_member_weights(const Model& model, Index member);

struct EnsembleOutput {
    Value head_parameters;                         // f64 [batch, parameters], the mean
    std::vector<BackboneOutput> backbone_outputs;  // [member, view], flattened
};

// `views` come from an InputBinder.
EnsembleOutput build_ensemble(const Model& model, const std::vector<Value>& views,
                              const Layers& layers);

}  // namespace rung
