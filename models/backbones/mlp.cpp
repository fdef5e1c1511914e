// A multilayer perceptron, with one stage per hidden layer. Without hidden layers it is the
// identity, which makes the model linear.
#include "engine/core/format.h"
#include "engine/ops/ops.h"
#include "models/backbones/backbone.h"

namespace rung {
namespace {

class Mlp : public Backbone {
public:
    using Backbone::Backbone;

    BackboneInfo describe_backbone() const override {
        return {.stage_count = static_cast<int>(config_.hidden.size()),
                .training_defaults = {.epochs = 50, .batch_size = 64, .learning_rate = 3e-3}};
    }

    BackboneOutput build_graph(Value x, const Layers& layers) const override {
        if (const Shape shape = x.get_shape(); shape.get_rank() != 2) {
            x = reshape(cast(x, get_accumulator_dtype(x.get_dtype())),
                        {shape[0], shape.with_dimension(0, 1).get_element_count()});
        }
        for (int index = 0; index < std::ssize(config_.hidden); ++index) {
            const Layers stage = get_stage_layers(index, layers);
            x = relu(stage.linear(format_text("fc{}", index + 1), x, config_.hidden[index]));
            x = stage.dropout(format_text("dropout{}", index + 1), x, config_.dropout);
        }
        return {x};
    }

    std::optional<ParameterGroup> get_parameter_group(std::string_view name) const override {
        for (int index = 0; index < std::ssize(config_.hidden); ++index)
            if (name.starts_with(format_text("fc{}.", index + 1))) return ParameterGroup{index};
        return std::nullopt;
    }
};

}  // namespace

std::shared_ptr<const Backbone> make_mlp(const BackboneConfig& config) {
    return std::make_shared<Mlp>(config);
}

std::shared_ptr<const Backbone> make_identity_backbone(const BackboneConfig& config) {
    return make_mlp({.name = config.name, .hidden = {}});
}

}  // namespace rung
