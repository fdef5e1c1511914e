// He, Zhang, Ren and Sun (2016): each block learns a residual, y = relu(x + F(x)). Parameter names
// and shapes are those of torchvision and timm. Stage 0 is the stem; stages 1 to 4 are layerN.
#include <array>
#include <cmath>
#include <map>

#include "engine/core/error.h"
#include "engine/ops/ops.h"
#include "models/backbones/backbone.h"

namespace rung {
namespace {

// The layers convN and bnN, then the addition of `residual` if it is set, then a ReLU.
Value build_unit(const Layers& layers, int number, Value x, ConvolutionOptions options,
                 Value residual = {}) {
    options.padding = options.kernel / 2;
    const Value y = layers.convolution(format_text("conv{}", number), x, options);
    return layers.batch_norm(format_text("bn{}", number), y, {.residual = residual, .relu = true});
}

// A block builds its shortcut first, so that it is last in the backward pass, where it then only
// accumulates into the pixels that its stride samples.
Value build_shortcut(const Layers& block, Value x, Index channels, Index stride) {
    if (stride == 1 && x.get_shape()[3] == channels) return x;
    const Value y =
        block.convolution("downsample.0", x, {.channels = channels, .kernel = 1, .stride = stride});
    return block.batch_norm("downsample.1", y);
}

Value build_basic_block(const Layers& block, Value x, Index width, Index stride) {
    const Value shortcut = build_shortcut(block, x, width, stride);
    const Value y = build_unit(block, 1, x, {.channels = width, .stride = stride});
    return build_unit(block, 2, y, {.channels = width}, shortcut);
}

Value build_bottleneck_block(const Layers& block, Value x, Index width, Index stride) {
    const Value shortcut = build_shortcut(block, x, 4 * width, stride);
    Value y = build_unit(block, 1, x, {.channels = width, .kernel = 1});
    y = build_unit(block, 2, y, {.channels = width, .stride = stride});
    return build_unit(block, 3, y, {.channels = 4 * width, .kernel = 1}, shortcut);
}

// The shortcuts of Beckham and Pal have no parameters: they subsample, and zero-pad the channels.
Value build_beckham_block(const Layers& block, Value x, Index width, Index stride) {
    const Value y = build_unit(block, 1, x, {.channels = width, .stride = stride, .bias = true});
    if (stride > 1) {
        const Index added = width - x.get_shape()[3];
        x = pad(average_pool(x, 1, stride, 0), added / 2, added - added / 2);
    }
    return build_unit(block, 2, y, {.channels = width, .bias = true}, x);
}

Value build_standard_stem(const Layers& stem, Value images, Index width) {
    const Value x = build_unit(stem, 1, images, {.channels = width, .kernel = 7, .stride = 2});
    return max_pool(x, 3, 2, 1);
}

// Table 1 of Beckham and Pal (2017), right-hand column: half the standard width.
Value build_beckham_stem(const Layers& stem, Value images, Index standard_width) {
    if (const Shape shape = images.get_shape(); std::min(shape[1], shape[2]) < 5) {
        throw make_config_error("backbone beckham requires images of at least 5 x 5, got {} x {}",
                                shape[2], shape[1])
            .with_hint("Increase data.size.");
    }
    const Index width = ceil_div(standard_width, 2);
    // No batch norm follows the stem, so its initial weights are scaled by the fan-in.
    stem.get_parameter("conv1.weight", {width, 7, 7, 3},
                       Initializer::make_normal_initializer(std::sqrt(2.0 / (7 * 7 * 3))),
                       TensorLayout::ohwi);
    const Value x = stem.convolution(
        "conv1", images, {.channels = width, .kernel = 7, .stride = 2, .padding = 3, .bias = true});
    return max_pool(relu(x), 3, 2, 0);
}

struct ResNetVariant {
    std::array<int, 4> block_counts;
    decltype(&build_basic_block) build_block;
    std::string default_weights;  // at the default width
    decltype(&build_standard_stem) build_stem = build_standard_stem;
};

class ResNet : public Backbone {
public:
    ResNet(const BackboneConfig& config, ResNetVariant variant)
        : Backbone(config), variant_(std::move(variant)) {}

    BackboneInfo describe_backbone() const override {
        const bool has_default_width = config_.width == BackboneConfig().width;
        return {.input_kind = InputKind::image,
                .stage_count = 5,
                .training_defaults = {.epochs = 30, .batch_size = 32, .learning_rate = 3e-4},
                .fine_tuning_defaults = {.epochs = 20, .batch_size = 32, .learning_rate = 3e-4},
                .supports_bf16 = true,
                .default_weights = has_default_width ? variant_.default_weights : ""};
    }

    // Each stage after layer1 halves the resolution and doubles the channels.
    BackboneOutput build_graph(Value images, const Layers& layers) const override {
        Value x = variant_.build_stem(get_stage_layers(0, layers), images, config_.width);
        BackboneOutput output{.feature_maps = {{x, 4}}, .ood_feature_map = x};
        const Index width = x.get_shape()[3];
        for (int stage = 1; stage <= 4; ++stage) {
            for (int index = 0; index < variant_.block_counts[stage - 1]; ++index) {
                const Layers block = get_stage_layers(stage, layers)
                                         .with_scope(format_text("layer{}.{}", stage, index));
                const Index stride = stage > 1 && index == 0 ? 2 : 1;
                x = variant_.build_block(block, x, width << (stage - 1), stride);
            }
            output.feature_maps.push_back({x, Index{2} << stage});
        }
        output.features = layers.dropout("dropout", global_average_pool(x), config_.dropout);
        return output;
    }

    std::optional<ParameterGroup> get_parameter_group(std::string_view name) const override {
        if (name.starts_with("conv1.") || name.starts_with("bn1.")) return ParameterGroup{0};
        for (int stage = 1; stage <= 4; ++stage)
            if (name.starts_with(format_text("layer{}.", stage))) return ParameterGroup{stage};
        return std::nullopt;
    }

private:
    ResNetVariant variant_;
};

}  // namespace

std::shared_ptr<const Backbone> make_resnet(const BackboneConfig& config) {
    const std::map<std::string, ResNetVariant> variants = {
        // ResNet-18 fine-tunes better from torchvision's weights (tv) than from timm's (a1).
        {"resnet18", {{2, 2, 2, 2}, build_basic_block, "hf:timm/resnet18.tv_in1k"}},
        {"resnet34", {{3, 4, 6, 3}, build_basic_block, "hf:timm/resnet34.a1_in1k"}},
        {"resnet50", {{3, 4, 6, 3}, build_bottleneck_block, "hf:timm/resnet50.a1_in1k"}},
        {"resnet101", {{3, 4, 23, 3}, build_bottleneck_block, "hf:timm/resnet101.a1_in1k"}},
        {"beckham", {{2, 3, 3, 3}, build_beckham_block, "", build_beckham_stem}}};
    return std::make_shared<ResNet>(config, variants.at(config.name));
}

}  // namespace rung
