#include "tools/compare/methods.h"

#include "data/schema/text.h"
#include "engine/core/error.h"
#include "models/heads/head.h"
#include "models/losses/losses.h"
#include "tools/config/strings.h"

namespace rung {
namespace {

struct Preset {
    std::string name;
    ComponentConfig head;
    std::vector<ComponentConfig> losses;  // empty for the head's default
    std::string backbone;                 // empty for the config's
};

std::vector<Preset> make_presets() {
    const ComponentConfig cross_entropy{"cross_entropy"};
    const ComponentConfig fixed_binomial{"binomial", {{"tau", 1.0}}};
    const ComponentConfig fixed_poisson{"poisson", {{"tau", 1.0}}};
    std::vector<Preset> presets = {
        // Shaham et al., table 1, with the head "regression".
        {"proposed", {"normal"}, {{"ot"}}},
        {"classification", {"softmax"}, {cross_entropy}},
        {"pom", {"cumulative"}, {cross_entropy}, "linear"},
        {"classification_ot", {"softmax"}, {{"ot"}}},
        {"unimodal_ce", {"normal"}, {cross_entropy}},
        // Their table 2.
        {"binomial_ot", fixed_binomial, {{"ot"}}},
        {"liu", {"softmax"}, {{"emd", {{"distance", "l1"}, {"target", "liu"}}}}},
        {"dldl", {"softmax"}, {{"cross_entropy", {{"target", "dldl"}}}}},
        {"sord", {"softmax"}, {{"cross_entropy", {{"target", "sord"}}}}},
        // Beckham and Pal, section 2.2, with "classification".
        {"sigmoid_regression", {"regression", {{"output", "beckham"}}}},
        {"poisson_ce", {"poisson"}, {cross_entropy}},
        {"poisson_emd", {"poisson"}, {{"emd"}}},
        {"binomial_ce", {"binomial"}, {cross_entropy}},
        {"binomial_emd", {"binomial"}, {{"emd"}}},
        {"poisson_ce_tau1", fixed_poisson, {cross_entropy}},
        {"poisson_emd_tau1", fixed_poisson, {{"emd"}}},
        {"binomial_ce_tau1", fixed_binomial, {cross_entropy}},
        {"binomial_emd_tau1", fixed_binomial, {{"emd"}}}};
    for (const ComponentSchema& head : get_head_schemas())
        presets.push_back({head.name, {head.name}});
    return presets;
}

Preset find_preset(const std::string& method) {
    for (const Preset& preset : make_presets()) {
        if (preset.name == method) return preset;
    }
    if (const std::size_t plus = method.find('+'); plus != method.npos) {
        return {method, {method.substr(0, plus)}, {{method.substr(plus + 1)}}};
    }
    throw make_config_error("unknown method {}; expected HEAD+LOSS, such as normal+emd, or {}",
                            quote_text(method), join_alternatives(get_method_names()))
        .with_hint("Did you mean {}?", find_closest_match(method, get_method_names()));
}

std::string describe_component(const ComponentConfig& component,
                               const std::vector<ComponentSchema>& schemas) {
    const ComponentConfig defaults = apply_defaults({component.name}, schemas);
    std::string factor;
    std::vector<std::string> options;
    for (const auto& [name, value] : component.options) {
        if (value == defaults.options.at(name)) continue;
        const auto* number = std::get_if<double>(&value);
        const auto* string = std::get_if<std::string>(&value);
        const std::string text = number ? format_number(*number) : string ? *string : "table";
        if (name == "weight") {
            factor = text + ' ';
        } else {
            options.push_back(name + ' ' + text);
        }
    }
    return factor + component.name +
           (options.empty() ? "" : " (" + join_strings(options, ", ") + ")");
}

}  // namespace

std::vector<std::string> get_method_names() {
    std::vector<std::string> names = {"config"};
    for (const Preset& preset : make_presets()) names.push_back(preset.name);
    return names;
}

Config apply_method(Config config, const std::string& method) {
    if (method == "config") return config;
    const Preset preset = find_preset(method);
    config.model.head = apply_defaults(preset.head, get_head_schemas());
    config.loss.clear();
    for (const ComponentConfig& loss : preset.losses)
        config.loss.push_back(apply_defaults(loss, get_loss_schemas()));
    check_head_and_losses(config.model.head, config.loss, 0);
    if (!preset.backbone.empty()) {
        config.model.backbone = {preset.backbone};
        config.model.weights.clear();
    }
    return config;
}

std::string describe_method(const ResolvedConfig& resolved) {
    std::vector<std::string> losses;
    for (const ComponentConfig& loss : resolved.loss)
        losses.push_back(describe_component(loss, get_loss_schemas()));
    return format_text("{} on {}; {}", describe_component(resolved.model.head, get_head_schemas()),
                       resolved.model.backbone.name, join_strings(losses, " + "));
}

}  // namespace rung
