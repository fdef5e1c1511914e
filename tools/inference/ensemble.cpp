#include "tools/inference/ensemble.h"

#include "engine/ops/elementwise.h"

namespace rung {

static std::string get_member_name(Index member) { return "member" + std::to_string(member); }

std::string get_member_prefix(const Model& model, Index member) {
    return model.member_count == 1 ? "" : get_member_name(member) + '.';
}

StateDict get_member_weights(const Model& model, Index member) {
    const std::string prefix = get_member_prefix(model, member);
    StateDict weights;
    for (const auto& [name, tensor] : model.weights) {
        if (name.starts_with(prefix)) weights[name.substr(prefix.size())] = tensor;
    }
    return weights;
}

EnsembleOutput build_ensemble(const Model& model, const std::vector<Value>& views,
                              const Layers& layers) {
    Value total;
    std::vector<BackboneOutput> outputs;
    for (Index member = 0; member < model.member_count; ++member) {
        const Layers scoped =
            model.member_count == 1 ? layers : layers.with_scope(get_member_name(member));
        for (const Value view : views) {
            const auto [backbone, parameters] = build_network(model.architecture, view, scoped);
            total = total ? total + parameters : parameters;
            outputs.push_back(backbone);
        }
    }
    return {outputs.size() == 1 ? total : total / static_cast<double>(outputs.size()), outputs};
}

}  // namespace rung
