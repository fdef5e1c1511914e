// Named layers: each call gets or creates its parameters and appends its nodes. Names and
// initializers follow PyTorch and torchvision, as in "layer1.0.conv1.weight".
#pragma once

#include "engine/nn/parameters.h"
#include "engine/ops/batch_norm.h"

namespace rung {

enum class Mode { training, prediction };

struct ConvolutionOptions {
    Index channels = 0;
    Index kernel = 3;
    Index stride = 1;
    Index padding = 0;
    bool bias = false;
};

struct NamedParameter {
    std::string name;
    Value value;
};

// A lightweight view of a graph under construction. The with_ methods derive further views.
class Layers {
public:
    // The graph input that holds the step number. Optimizer::step writes it.
    static constexpr const char* step_input_name = "step";

    Layers(Graph& graph, Parameters& parameters, Mode mode, const BatchShard& shard = {});

    // Prefixes layer names with `name` and a dot.
    Layers with_scope(const std::string& name) const;
    // Layers of this view run in prediction mode, and get no gradient and no update.
    Layers with_frozen_parameters() const;

    Value get_parameter(const std::string& name, const Shape& shape, Initializer initializer,
                        TensorLayout layout = TensorLayout::plain) const;
    Value linear(const std::string& name, Value x, Index outputs, bool bias = true) const;
    Value convolution(const std::string& name, Value x, const ConvolutionOptions& options) const;
    Value batch_norm(const std::string& name, Value x, const PostOps& post_ops = {}) const;
    Value dropout(const std::string& name, Value x, double rate) const;

    // This rank's term of the mean over the global batch: the ranks' scalars sum to that mean.
    Value compute_batch_mean(Value per_sample) const;

    Graph& get_graph() const { return shared_->graph; }
    Mode get_mode() const { return mode_; }
    const BatchShard& get_shard() const { return shared_->shard; }
    // The parameters that any view in training mode has used, in order of first use.
    const std::vector<NamedParameter>& get_trainable_parameters() const {
        return shared_->trainable;
    }

private:
    Layers enter_layer(const std::string& name) const;

    struct SharedState {
        Graph& graph;
        Parameters& parameters;
        BatchShard shard;
        Value step;
        std::vector<NamedParameter> trainable;
    };
    std::shared_ptr<SharedState> shared_;
    Mode mode_;
    std::string prefix_;
};

}  // namespace rung
