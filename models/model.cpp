#include "models/model.h"

#include <cmath>
#include <utility>

#include "engine/core/error.h"
#include "models/losses/losses.h"

namespace rung {

[[noreturn]] static void throw_incompatible_loss(const Head& head, const std::string& loss) {
    std::vector<std::string> losses, heads;
    for (const ComponentSchema& other : get_loss_schemas())
        if (is_loss_compatible(other.name, head)) losses.push_back(other.name);
    for (const Head& other : all_heads())
        if (is_loss_compatible(loss, other)) heads.push_back(other.info.name);
    throw make_config_error("loss {} is incompatible with head {}", loss, head.info.name)
        .with_hint("Head {} supports {}; loss {} supports {}.", head.info.name,
                   join_alternatives(losses), loss, join_alternatives(heads));
}

std::vector<ComponentConfig> get_default_losses(const ComponentConfig& head) {
    const ConfiguredHead configured(head, 0);
    if (configured.head.get_point_estimate != nullptr) return {{"squared_error"}};
    if (configured.head.get_binary_logits != nullptr) return {{"binary"}};
    // The transport loss has no gradient once all mass is on one class, correct or not. The
    // cross-entropy term always has one.
    return {{"ot"}, {"cross_entropy", {{"weight", 0.1}}}};
}

void check_class_matrix(const ClassMatrix& matrix, const std::string& name, Index classes) {
    const Index size = classes > 0 ? classes : std::ssize(matrix);
    const auto check_size = [&](std::size_t count, const char* axis) {
        if (size > 0 && std::cmp_equal(count, size)) return;
        throw make_config_error("matrix \"{0}\" has {1} {2}, expected one per class{3}", name,
                                count, axis, size > 0 ? format_text(" ({0} x {0})", size) : "");
    };
    check_size(matrix.size(), "rows");
    for (const std::vector<double>& row : matrix) {
        check_size(row.size(), "columns");
        for (const double value : row) {
            if (std::isfinite(value) && value >= 0) continue;
            throw make_config_error("matrix \"{}\" must be finite and non-negative, got {}", name,
                                    value);
        }
    }
}

void check_head_and_losses(const ComponentConfig& head, const std::vector<ComponentConfig>& losses,
                           Index classes) {
    const ConfiguredHead configured(head, classes);
    double total_weight = 0;
    for (const ComponentConfig& loss : losses) {
        total_weight += apply_defaults(loss, get_loss_schemas()).get_number("weight");
        if (!is_loss_compatible(loss.name, configured.head))
            throw_incompatible_loss(configured.head, loss.name);
        for (const auto& [name, value] : loss.options) {
            if (const auto* matrix = std::get_if<ClassMatrix>(&value))
                check_class_matrix(*matrix, name, classes);
            if (name == "target" && classes > 0) make_target_matrix(value, classes);
        }
    }
    if (!losses.empty() && total_weight == 0) {
        throw make_config_error(
            "option \"weight\" is 0 for every loss, expected at least one positive weight");
    }
}

bool is_always_unimodal(const Architecture& architecture) {
    return ConfiguredHead(architecture.head, architecture.classes).head.always_unimodal;
}

NetworkOutput build_network(const Architecture& architecture, Value inputs, const Layers& layers) {
    const ConfiguredHead configured(architecture.head, architecture.classes);
    const BackboneOutput output = make_backbone(architecture.backbone)->build_graph(inputs, layers);
    return {output, configured.head.parameters(output.features, layers.with_scope("head"),
                                               configured.setting)};
}

Value head_parameters(const Architecture& architecture, Value inputs, const Layers& layers) {
    return build_network(architecture, inputs, layers).head_parameters;
}

Value batch_loss(const Architecture& architecture, const LossConfig& loss_config, Value parameters,
                 Value labels, const Layers& layers) {
    check_head_and_losses(architecture.head, loss_config.losses, architecture.classes);
    const ConfiguredHead configured(architecture.head, architecture.classes);
    layers.get_graph().set_label("loss");
    LossInputs batch{configured, parameters, configured.compute_log_probabilities(parameters),
                     labels};
    batch.process_group = layers.get_shard().process_group;
    if (!loss_config.class_weights.empty()) {
        const Tensor matrix = Tensor::of({architecture.classes, 1}, loss_config.class_weights);
        batch.weights = index_select(layers.get_graph().constant(matrix), labels);
    }

    Value total;
    for (const ComponentConfig& loss :
         loss_config.losses.empty() ? get_default_losses(architecture.head) : loss_config.losses) {
        const Value term = compute_sample_losses(loss, batch);
        total = total ? total + term : term;
    }
    return layers.compute_batch_mean(batch.weights ? batch.weights * total : total);
}

}  // namespace rung
