#include "tools/config/resolved_config.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "engine/core/error.h"
#include "models/heads/head.h"
#include "models/losses/losses.h"

namespace rung {
namespace {

void check_model_options(const ResolvedConfig& config, InputKind input_kind, Index class_count) {
    const BackboneConfig& backbone = config.model.backbone;
    const bool has_images = input_kind == InputKind::image;
    if (get_backbone_info(backbone).input_kind != input_kind) {
        throw make_config_error("model.backbone is {}, but {} contains {}", backbone.name,
                                describe_data_path(config.data),
                                has_images ? "images" : "table rows")
            .with_hint("Use {}{}.", get_default_backbone_name(input_kind),
                       has_images ? "" : ", or set data.image to a column of image paths");
    }
    if (backbone.frozen_stages > 0 && (config.model.weights.empty() || !has_images)) {
        throw make_config_error(
            "model.frozen_stages={} requires a pretrained image backbone, got {}",
            backbone.frozen_stages, has_images ? "no model.weights" : "table rows")
            .with_hint("Set model.weights, or set model.frozen_stages=0.");
    }
    check_backbone_config(backbone);
    if (config.model.flip_tta != FlipTta::none && !has_images) {
        throw make_config_error("model.flips={} requires images, got table rows",
                                flip_names[std::to_underlying(config.model.flip_tta)])
            .with_hint("Set model.flips=none.");
    }
    if (config.ensemble.has_folds() && config.ensemble.member_count < 2) {
        throw make_config_error("ensemble.over=folds requires ensemble.members >= 2, got {}",
                                config.ensemble.member_count);
    }
    const ClassMatrix& costs = config.decisions.costs;
    if (!costs.empty()) check_class_matrix(costs, "decisions.costs", class_count);
    check_head_and_losses(config.model.head, config.loss, class_count);
}

// An override can contain any bytes. Serialization would otherwise fail only after training.
void check_utf8(const Preprocessing& preprocessing) {
    try {
        serialize_preprocessing(preprocessing).dump();
    } catch (const nlohmann::json::type_error&) {
        throw make_config_error("data.classes, data.missing or a pattern is not valid UTF-8")
            .with_hint("Set the value in the config file, and save the file as UTF-8.");
    }
}

LrPolicy resolve_lr_policy(const LrSchedulerOptions& schedule) {
    const bool has_milestones = !schedule.milestones.empty();
    if (has_milestones && schedule.policy == LrPolicy::cosine) return LrPolicy::milestones;
    if (has_milestones == (schedule.policy == LrPolicy::milestones)) return schedule.policy;
    throw make_config_error("train.milestones is {}set, but train.schedule is {}milestones",
                            has_milestones ? "" : "not ", has_milestones ? "not " : "")
        .with_hint("Set both or neither.");
}

}  // namespace

ResolvedConfig resolve_config(const Config& config, const DataSchema& schema) try {
    ResolvedConfig resolved{config, config.get_split_options(), {config.train}};
    resolved.data = schema.options;
    ModelOptions& model = resolved.model;
    const InputKind input_kind = schema.has_images() ? InputKind::image : InputKind::table;
    if (model.backbone.name.empty()) model.backbone.name = get_default_backbone_name(input_kind);
    if (resolved.loss.empty()) resolved.loss = get_default_losses(model.head);
    for (ComponentConfig& loss : resolved.loss) loss = apply_defaults(loss, get_loss_schemas());
    model.head = apply_defaults(model.head, get_head_schemas());
    const auto& [costs, max_interval_width] = config.decisions;
    resolved.decisions = {costs, max_interval_width.value_or(2 * schema.get_class_count() / 3)};

    const BackboneInfo info = get_backbone_info(model.backbone);
    const auto& defaults =
        model.weights.empty() ? info.training_defaults : info.fine_tuning_defaults;
    ResolvedTrainOptions& train = resolved.train;
    train.epochs = config.train.epochs.value_or(defaults.epochs);
    train.batch_size = config.train.batch_size.value_or(defaults.batch_size);
    train.learning_rate = config.train.learning_rate.value_or(defaults.learning_rate);
    train.backbone_learning_rate =
        config.train.backbone_learning_rate.value_or(train.learning_rate);
    train.has_explicit_backbone_rate = config.train.backbone_learning_rate.has_value();
    check_model_options(resolved, input_kind, schema.get_class_count());
    check_utf8(schema.preprocessing);
    train.schedule.policy = resolve_lr_policy(config.train.schedule);
    train.schedule.learning_rate = train.learning_rate;
    train.schedule.epochs = static_cast<double>(train.epochs);
    train.precision = resolve_precision(config.train, model.backbone);
    return resolved;
} catch (const Error& error) {
    throw error.with_location(config.file.string());
}

Config to_config(const ResolvedConfig& resolved) {
    const ResolvedTrainOptions& train = resolved.train;
    TrainOptions options{train, train.epochs, train.batch_size, train.learning_rate};
    if (train.has_explicit_backbone_rate)
        options.backbone_learning_rate = train.backbone_learning_rate;
    const auto& [costs, max_interval_width] = resolved.decisions;
    return {resolved, resolved.split.seed, resolved.split, options, {costs, max_interval_width}};
}

std::string describe_data_path(const DataOptions& data) {
    return data.path.empty() ? "the in-memory data" : data.path.string();
}

}  // namespace rung
