#include "tools/pretrained/pretrained.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <ranges>
#include <set>

#include "data/schema/text.h"
#include "engine/backends/reference/reference_backend.h"
#include "engine/core/error.h"
#include "engine/core/files.h"
#include "engine/core/json_checks.h"
#include "tools/inference/ensemble.h"

namespace rung {
namespace {

namespace fs = std::filesystem;
using Names = std::set<std::string>;

constexpr Normalization imagenet{{0.485, 0.456, 0.406}, {0.229, 0.224, 0.225}};

// The adjacent config.json applies only to a weights file that has the Hub's file name.
Normalization read_normalization(const fs::path& weights) {
    const fs::path path = weights.parent_path() / hub_config_name;
    if (weights.filename() != model_file_name || !fs::exists(path)) return imagenet;
    try {
        const Tensor file = map_file(path);
        // The file may have a key for each class.
        check_json_limits(as_byte_view(file), /*max_keys=*/max_json_values);
        const nlohmann::json config = nlohmann::json::parse(as_byte_view(file));
        // Older repositories have the same keys at the top level.
        const nlohmann::json settings = config.value("pretrained_cfg", config);
        const Normalization normalization{settings.value("mean", imagenet.mean),
                                          settings.value("std", imagenet.standard_deviation)};
        if (std::ranges::min(normalization.standard_deviation) > 0) return normalization;
    } catch (const nlohmann::json::exception&) {
        // Reported below.
    } catch (const Error& error) {
        throw error.with_location(path.string());
    }
    throw make_model_error(
        "expected JSON with 3 numbers in \"mean\" and 3 positive numbers in \"std\"")
        .with_location(path.string())
        .with_hint("Correct the file, or remove it to use the ImageNet normalization.");
}

// Names do not depend on widths, so the narrowest network is built.
Names get_parameter_names(BackboneConfig config) {
    config.width = 1;
    config.hidden.assign(config.hidden.size(), 1);
    const auto backend = make_reference_backend();
    Parameters parameters(*backend, 0);
    Graph graph;
    make_backbone(config)->build_graph(graph.input("images", {DType::f32, {1, 32, 32, 3}}),
                                       Layers(graph, parameters, Mode::prediction));
    return {std::from_range, std::views::keys(parameters.get_variables())};
}

StateDict map_tensor_names(const StateDict& tensors, const Backbone& backbone) {
    StateDict mapped_tensors;
    for (const auto& [name, tensor] : tensors)
        if (const auto key = backbone.map_pretrained_name(name)) mapped_tensors[*key] = tensor;
    return mapped_tensors;
}

Names get_mapped_names(const StateDict& tensors, const Backbone& backbone) {
    return {std::from_range, std::views::keys(map_tensor_names(tensors, backbone))};
}

std::string suggest_backbone(const StateDict& tensors) {
    for (const std::string& name : get_backbone_names()) {
        const auto backbone = make_backbone({name});
        if (backbone->describe_backbone().input_kind == InputKind::image &&
            get_parameter_names({name}) == get_mapped_names(tensors, *backbone)) {
            return format_text("The tensors match {0}: set model.backbone={0}.", name);
        }
    }
    return "Set model.weights to weights of that backbone, with torchvision's or timm's names.";
}

// Unexpected tensors are an error too, since those of ResNet-34 include all those of ResNet-18.
void check_parameter_names(const PretrainedWeights& pretrained, const std::string& backbone_name,
                           const Names& expected) {
    if (expected.empty()) {
        throw make_config_error(
            "model.weights is {}, but backbone {} has no parameters; expected no weights",
            escape_control_characters(pretrained.source), backbone_name)
            .with_hint("Remove model.weights.");
    }
    const Names actual = get_mapped_names(pretrained.tensors, *pretrained.backbone);
    if (actual == expected) return;
    std::vector<std::string> names;
    std::ranges::set_difference(expected, actual, std::back_inserter(names));
    const char* reason = names.empty() ? "unexpected" : "missing";
    if (names.empty()) std::ranges::set_difference(actual, expected, std::back_inserter(names));
    throw make_config_error("weights do not match backbone {}: {} {}", backbone_name, reason,
                            quote_list(names, 2))
        .with_location(pretrained.source)
        .with_hint(suggest_backbone(pretrained.tensors));
}

}  // namespace

void PretrainedWeights::initialize_parameters(Parameters& parameters) const {
    parameters.set_initial_state(map_tensor_names(tensors, *backbone), source,
                                 [owner = backbone](const std::string& name) {
                                     return owner->get_parameter_group(name).has_value();
                                 });
}

PretrainedWeights read_pretrained_weights(const fs::path& path) {
    std::error_code ignored;
    const fs::path file = fs::is_directory(path, ignored) ? path / model_file_name : path;
    for (const char* extension : {".pth", ".pt", ".bin", ".ckpt"}) {
        if (file.extension() != extension) continue;
        throw make_unsupported_error(
            "extension {} denotes a PyTorch pickle; expected a safetensors file", extension)
            .with_location(file.string())
            .with_hint("Save its state dict with safetensors.torch.save_file.");
    }
    TensorFile contents = read_safetensors(file);
    if (!is_model_metadata(contents.metadata)) {
        return {file.string(), std::move(contents.tensors), read_normalization(file),
                std::move(contents.unsupported_tensors)};
    }
    // An ensemble contributes its first member.
    const Model model = load_model(file);
    return {file.string(), get_member_weights(model, 0), model.normalization};
}

PretrainedWeights load_pretrained_weights(const std::string& source, const BackboneConfig& config,
                                          const DownloadCallback& on_message) {
    PretrainedWeights pretrained = read_pretrained_weights(
        source.starts_with("hf:") ? fetch_hub_weights(source.substr(3), on_message)
                                  : fs::path(source));
    pretrained.backbone = make_backbone(config);
    const Names expected = get_parameter_names(config);
    const auto is_used = [&](const std::string& name) {
        return expected.contains(pretrained.backbone->map_pretrained_name(name).value_or(""));
    };
    // A tensor of rank above 4 is no evidence of another backbone, so it is ignored if unused.
    std::erase_if(pretrained.tensors, [&](const auto& entry) {
        return entry.second.get_shape().get_rank() > 4 && !is_used(entry.first);
    });
    for (const auto& [name, type] : pretrained.unsupported_tensors) {
        const std::string tensor =
            format_text("tensor {} of unsupported type {}", quote_text(name), type);
        if (is_used(name))
            throw make_unsupported_error("cannot load {}", tensor).with_location(pretrained.source);
        if (on_message && pretrained.backbone->map_pretrained_name(name))
            on_message(format_text("Skipped {}.", tensor));
    }
    check_parameter_names(pretrained, config.name, expected);
    return pretrained;
}

}  // namespace rung
