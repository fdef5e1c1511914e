#include "engine/nn/layers.h"

#include <algorithm>

#include "engine/ops/dropout.h"
#include "engine/ops/ops.h"

namespace rung {

Layers::Layers(Graph& graph, Parameters& parameters, Mode mode, const BatchShard& shard)
    : shared_(std::make_shared<SharedState>(graph, parameters, shard)), mode_(mode) {
    if (mode == Mode::training) shared_->step = graph.input(step_input_name, {DType::i32, {1}});
}

Layers Layers::with_scope(const std::string& name) const {
    Layers view = *this;
    view.prefix_ += name + ".";
    return view;
}

Layers Layers::with_frozen_parameters() const {
    Layers view = *this;
    view.mode_ = Mode::prediction;
    return view;
}

Layers Layers::enter_layer(const std::string& name) const {
    get_graph().set_label(prefix_ + name);
    return with_scope(name);
}

Value Layers::get_parameter(const std::string& name, const Shape& shape, Initializer initializer,
                            TensorLayout layout) const {
    const Value value = get_graph().add_variable(
        shared_->parameters.get_or_create_variable(prefix_ + name, shape, initializer, layout));
    std::vector<NamedParameter>& trainable = shared_->trainable;
    if (mode_ == Mode::training && !std::ranges::contains(trainable, value, &NamedParameter::value))
        trainable.push_back({prefix_ + name, value});
    return value;
}

Value Layers::linear(const std::string& name, Value x, Index outputs, bool bias) const {
    const Layers layer = enter_layer(name);
    const Index inputs = x.get_shape()[-1];
    const auto uniform = Initializer::make_uniform_initializer(1 / std::sqrt(inputs));
    const Value weight = layer.get_parameter("weight", {outputs, inputs}, uniform);
    return rung::linear(x, weight,
                        bias ? layer.get_parameter("bias", {outputs}, uniform) : Value());
}

Value Layers::convolution(const std::string& name, Value x,
                          const ConvolutionOptions& options) const {
    const Layers layer = enter_layer(name);
    const auto& [channels, kernel, stride, padding, has_bias] = options;
    // He et al. (2015), in fan-out mode, which preserves the variance of the backward pass.
    const auto normal =
        Initializer::make_normal_initializer(std::sqrt(2.0 / (channels * kernel * kernel)));
    const Shape shape{channels, kernel, kernel, x.get_shape()[-1]};
    const Value weight = layer.get_parameter("weight", shape, normal, TensorLayout::ohwi);
    const Value y = rung::convolution(x, weight, stride, padding);
    if (!has_bias) return y;
    const Value bias = layer.get_parameter("bias", {channels}, Initializer::make_constant(0));
    return y + cast(bias, y.get_dtype());
}

Value Layers::batch_norm(const std::string& name, Value x, const PostOps& post_ops) const {
    const Layers layer = enter_layer(name);
    const Layers buffers = layer.with_frozen_parameters();
    const Shape shape{x.get_shape()[-1]};
    const BatchNormParameters parameters{
        layer.get_parameter("weight", shape, Initializer::make_constant(1)),
        layer.get_parameter("bias", shape, Initializer::make_constant(0)),
        buffers.get_parameter("running_mean", shape, Initializer::make_constant(0)),
        buffers.get_parameter("running_var", shape, Initializer::make_constant(1))};
    return mode_ == Mode::training ? rung::batch_norm(x, parameters, post_ops, get_shard())
                                   : batch_norm_inference(x, parameters, post_ops);
}

Value Layers::dropout(const std::string& name, Value x, double rate) const {
    if (mode_ != Mode::training) return x;
    const Random random = shared_->parameters.get_random().derive_stream("dropout");
    return rung::dropout(x, rate, shared_->step, random.derive_stream(enter_layer(name).prefix_),
                         get_shard().first_row);
}

Value Layers::compute_batch_mean(Value per_sample) const {
    const bool is_sharded = get_shard().process_group != nullptr;
    const Index row_count = is_sharded ? get_shard().global_row_count : per_sample.get_shape()[0];
    return sum_all(per_sample) / static_cast<double>(row_count);
}

}  // namespace rung
