// The registry of backbones, and the defaults of the Backbone interface.
#include "models/backbones/backbone.h"

#include <algorithm>
#include <ranges>

#include "engine/core/error.h"
#include "models/registry/component.h"

namespace rung {

using BackboneRegistry = std::vector<std::pair<std::string, BackboneFactory*>>;

// Declares the factory and adds it, so that registering a backbone takes one line.
#define RUNG_ADD_BACKBONE(name, factory) \
    extern BackboneFactory factory;      \
    registry.emplace_back(name, factory)

static BackboneRegistry make_builtin_registry() {
    BackboneRegistry registry;
    RUNG_ADD_BACKBONE("linear", make_identity_backbone);
    RUNG_ADD_BACKBONE("mlp", make_mlp);
    RUNG_ADD_BACKBONE("resnet18", make_resnet);
    RUNG_ADD_BACKBONE("resnet34", make_resnet);
    RUNG_ADD_BACKBONE("resnet50", make_resnet);
    RUNG_ADD_BACKBONE("resnet101", make_resnet);
    RUNG_ADD_BACKBONE("beckham", make_resnet);
    return registry;
}

static BackboneRegistry& get_registry() {
    static BackboneRegistry registry = make_builtin_registry();
    return registry;
}

void register_backbone(std::string name, BackboneFactory* factory) {
    if (std::ranges::contains(get_backbone_names(), name))
        throw make_argument_error("backbone \"{}\" is already registered; expected a unique name",
                                  name);
    get_registry().emplace_back(std::move(name), factory);
}

std::vector<std::string> get_backbone_names() {
    return {std::from_range, std::views::keys(get_registry())};
}

std::string get_default_backbone_name(InputKind input_kind) {
    return input_kind == InputKind::image ? "resnet18" : "mlp";
}

int get_max_stage_count() {
    int max_count = 0;
    for (const auto& [name, factory] : get_registry())
        max_count = std::max(max_count, factory({name})->describe_backbone().stage_count);
    return max_count;
}

std::shared_ptr<const Backbone> make_backbone(const BackboneConfig& config) {
    for (const auto& [name, factory] : get_registry())
        if (name == config.name) return factory(config);
    throw make_config_error("unknown backbone \"{}\"; expected {}", config.name,
                            join_alternatives(get_backbone_names()));
}

BackboneInfo get_backbone_info(const BackboneConfig& config) {
    return make_backbone(config)->describe_backbone();
}

void check_backbone_config(const BackboneConfig& config) {
    const auto check_range = [](const char* key, Index value, Index min_value, Index max_value) {
        if (value >= min_value && value <= max_value) return;
        throw make_config_error("{} must be in [{}, {}], got {}", key, min_value, max_value, value);
    };
    check_range("the layer count of model.hidden", std::ssize(config.hidden), 0, max_hidden_layers);
    for (const Index width : config.hidden)
        check_range("each width of model.hidden", width, 1, max_hidden_width);
    check_range("model.width", config.width, 1, max_backbone_width);
    check_range("model.frozen_stages", config.frozen_stages, 0,
                get_backbone_info(config).stage_count);
}

std::optional<std::string> Backbone::map_pretrained_name(std::string_view name) const {
    const bool is_classifier =
        (name.starts_with("fc.") || name.starts_with("head.")) && !get_parameter_group(name);
    if (is_classifier || name.ends_with("num_batches_tracked")) return std::nullopt;
    return std::string(name);
}

Layers Backbone::get_stage_layers(int stage, const Layers& layers) const {
    return stage < config_.frozen_stages ? layers.with_frozen_parameters() : layers;
}

}  // namespace rung
