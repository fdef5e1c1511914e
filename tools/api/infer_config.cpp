#include <algorithm>

#include "data/dataset/infer_options.h"
#include "engine/core/error.h"
#include "tools/api/api.h"
#include "tools/config/binding.h"
#include "tools/config/json_text.h"
#include "tools/config/resolved_config.h"

namespace rung {
namespace {

// Small enough to preserve the grade, and to keep most of each corner in view.
constexpr Augmentation default_augmentation{.flip_horizontal = true, .rotate = 5, .shift = 0.03};

// Keeps head, seed and weight_decay, which users often edit.
void erase_default_values(Json& json, const Json& defaults) {
    for (const auto& [key, default_value] : defaults.items()) {
        if (!json.contains(key) || key == "head" || key == "seed" || key == "weight_decay")
            continue;
        if (json[key].is_object() && default_value.is_object()) {
            erase_default_values(json[key], default_value);
            if (json[key].empty()) json.erase(key);
        } else if (json[key] == default_value) {
            json.erase(key);
        }
    }
}

bool has_override(const std::vector<std::string>& overrides, std::string_view key) {
    return std::ranges::any_of(overrides, [&](const auto& text) { return text.starts_with(key); });
}

void set_image_defaults(Config& config, const std::vector<std::string>& overrides,
                        const MessageCallback& on_message) {
    BackboneConfig backbone = config.model.backbone;
    if (backbone.name.empty()) backbone.name = get_default_backbone_name(InputKind::image);
    const std::string weights = get_backbone_info(backbone).default_weights;
    if (!has_override(overrides, "model.weights") && !weights.empty()) {
        config.model.weights = weights;
        on_message("Selected ImageNet weights, which the first run downloads.");
    }
    if (!has_override(overrides, "data.augment")) {
        config.data.augment = default_augmentation;
        on_message(
            "Assumed that flips, small rotations and shifts preserve the grade; see data.augment.");
    }
}

}  // namespace

Config infer_config(const DataSource& source, const std::vector<std::string>& overrides,
                    const LoadOptions& options) {
    const auto* path = std::get_if<std::filesystem::path>(&source);
    Config config{{.file = override_location}};
    if (path) config.data.path = resolve_path(*path, {});
    config = apply_overrides(config, overrides);
    InferredOptions inferred =
        infer_data_options(config.data, path ? DataSource(config.data.path) : source,
                           has_override(overrides, "data.header"), options.thread_count);
    // Reported first, since a wrong inference is the most likely cause of a later error.
    std::ranges::for_each(inferred.diagnostics, options.on_message);

    // Decoded images would not change the config; check_data decodes them.
    const auto read_metadata = [&] {
        return read_samples(inferred.options, inferred.source, DecodePolicy::never,
                            options.thread_count);
    };
    SampleSet samples = read_metadata();
    if (!samples.extended_classes.empty() && samples.errors.size() == 1) {
        inferred.options.classes = samples.extended_classes;
        options.on_message(
            "Added a class that occurs only in the test split to data.classes; check that it is "
            "not a labelling error.");
        samples = read_metadata();
    }
    if (!samples.errors.empty()) throw Error(samples.errors.front());
    std::ranges::for_each(samples.diagnostics, options.on_message);
    if (samples.grouping.empty() && !inferred.options.independent) {
        options.on_message(
            "Found no groups. If several samples belong to one subject, such as a patient, set "
            "data.group.");
    }
    config.data = samples.schema.options;
    if (samples.schema.has_images()) set_image_defaults(config, overrides, options.on_message);

    Config result = to_config(resolve_config(config, samples.schema));
    result.data = config.data;  // the schema lacks the default augmentation
    // These depend on other keys or on the device, so they stay unresolved.
    result.split_seed = config.split_seed;
    result.loss = config.loss;
    result.train.precision = config.train.precision;
    return result;
}

Json config_to_minimal_json(const Config& config) {
    Json json = serialize_config(config);
    erase_default_values(json, serialize_config({}));
    return json;
}

}  // namespace rung
