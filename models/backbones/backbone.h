// A backbone maps inputs to features. Only the backbone knows its layer names and its stages.
//
// To add one, write a file like mlp.cpp in this directory and add one line to backbone.cpp.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/nn/layers.h"

namespace rung {

struct BackboneConfig {
    std::string name = "mlp";
    std::vector<Index> hidden = {64, 64};  // the layer widths of the MLP
    Index width = 64;                      // the channel count of the first stage
    double dropout = 0;                    // after each hidden layer, or on the pooled features
    // The first stages keep their weights and batch-norm statistics, and have no backward pass.
    int frozen_stages = 0;
};

// The limits of BackboneConfig, for configs and model files.
inline constexpr Index max_hidden_layers = 100;
inline constexpr Index max_hidden_width = 16384;
inline constexpr Index max_backbone_width = 512;

enum class InputKind : std::uint8_t { table, image };

struct TrainingDefaults {
    Index epochs = 0;
    Index batch_size = 0;
    double learning_rate = 0;
};

struct BackboneInfo {
    InputKind input_kind = InputKind::table;
    int stage_count = 0;
    TrainingDefaults training_defaults;  // from random weights
    TrainingDefaults fine_tuning_defaults = training_defaults;
    bool supports_bf16 = false;
    std::string default_weights;  // a value for model.weights that fits the config, or empty
};

struct FeatureMap {
    Value nhwc;
    Index stride = 1;  // in input pixels
};

// All but `features` are intermediate values, so they add no node. Only image backbones set them.
struct BackboneOutput {
    Value features;                        // [batch, features]
    std::vector<FeatureMap> feature_maps;  // the output of each stage, for saliency
    Value ood_feature_map;  // NHWC and non-negative; OOD detection uses its channel means
};

struct ParameterGroup {
    int depth = 0;  // the index of the parameter's stage
    bool has_weight_decay = true;
};

class Backbone {
public:
    explicit Backbone(BackboneConfig config) : config_(std::move(config)) {}
    virtual ~Backbone() = default;

    virtual BackboneInfo describe_backbone() const = 0;
    // `input` is [batch, columns] or [batch, height, width, 3].
    virtual BackboneOutput build_graph(Value input, const Layers& layers) const = 0;
    // nullopt if `name` is not a parameter or a running statistic of this backbone.
    virtual std::optional<ParameterGroup> get_parameter_group(std::string_view name) const = 0;
    // Maps a tensor name of a pretrained file to a parameter name, or to nullopt to skip it. The
    // default skips PyTorch's batch counters, and fc.* and head.* unless they are the backbone's.
    virtual std::optional<std::string> map_pretrained_name(std::string_view name) const;

protected:
    // `layers`, frozen if stage < config_.frozen_stages.
    Layers get_stage_layers(int stage, const Layers& layers) const;

    BackboneConfig config_;
};

using BackboneFactory = std::shared_ptr<const Backbone>(const BackboneConfig& config);

// For a backbone defined outside this library. Not thread-safe: call it at program start.
void register_backbone(std::string name, BackboneFactory* factory);

std::vector<std::string> get_backbone_names();
std::string get_default_backbone_name(InputKind input_kind);
// The largest stage_count of any registered backbone with its default config.
int get_max_stage_count();

// These throw a config error for an unknown config.name.
std::shared_ptr<const Backbone> make_backbone(const BackboneConfig& config);
BackboneInfo get_backbone_info(const BackboneConfig& config);
// Also throws one if `hidden`, `width` or `frozen_stages` is out of range.
void check_backbone_config(const BackboneConfig& config);

}  // namespace rung
