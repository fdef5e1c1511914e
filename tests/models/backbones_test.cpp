#include <algorithm>

#include "engine/backends/cpu/cpu_backend.h"
#include "engine/nn/optimizer.h"
#include "tests/fixtures/resnet_steps.h"
#include "tests/models/graph_fixture.h"

using namespace rung;
using namespace rung::testing;

namespace {

struct NetworkFixture : GraphFixture {
    std::shared_ptr<const Backbone> backbone;
    NetworkOutput output;

    NetworkFixture(const Architecture& architecture, const Shape& input_shape)
        : backbone(make_backbone(architecture.backbone)),
          output(build_network(architecture, graph.input("x", {DType::f64, input_shape}), layers)) {
    }

    Index count_parameters(bool with_head = true) const {
        Index count = 0;
        for (const NamedParameter& trainable : layers.get_trainable_parameters()) {
            if (with_head || backbone->get_parameter_group(trainable.name))
                count += trainable.value.get_element_count();
        }
        return count;
    }

    template <class OpType>
    Index count_nodes() const {
        const auto is_match = [](const Node& node) { return node.get_op_if<OpType>() != nullptr; };
        return std::ranges::count_if(graph.nodes(), is_match);
    }
};

}  // namespace

TEST_CASE("ResNet parameter counts match torchvision") {
    // The counts of torchvision's models with every width divided by 8, without the classifier.
    const std::map<std::string, Index> counts = {{"resnet18", 176'712},
                                                 {"resnet34", 335'464},
                                                 {"resnet50", 374'152},
                                                 {"resnet101", 676'616}};
    for (const auto& [name, count] : counts) {
        const NetworkFixture network({{.name = name, .width = 8}, {"normal"}, 5}, {2, 32, 32, 3});
        CHECK(network.count_parameters(false) == count);
    }
}

TEST_CASE("every backbone's output and parameter groups are consistent with its info") {
    for (const std::string& name : get_backbone_names()) {
        CAPTURE(name);
        const NetworkFixture network({{.name = name, .width = 2}, {"normal"}, 3}, {2, 64, 64, 3});
        const BackboneInfo info = network.backbone->describe_backbone();
        for (const auto& entry : network.weights.get_variables()) {
            const auto group = network.backbone->get_parameter_group(entry.first);
            CHECK(group.has_value() != entry.first.starts_with("head."));
            if (group) CHECK(group->depth < info.stage_count);
        }
        if (info.input_kind != InputKind::image) continue;
        const BackboneOutput& output = network.output.backbone;
        CHECK(output.ood_feature_map.get_shape().get_rank() == 4);
        CHECK(std::ssize(output.feature_maps) == info.stage_count);
        for (const FeatureMap& map : output.feature_maps)
            CHECK(std::abs(map.nhwc.get_shape()[1] - 64 / map.stride) <= 1);
    }
}

TEST_CASE("beckham parameter counts match the paper") {
    const NetworkFixture adience({{"beckham"}, {"softmax"}, 8}, {2, 224, 224, 3});
    CHECK(adience.count_parameters(false) == 4'307'840);
    CHECK(adience.count_parameters() == 4'309'896);

    const auto count_model_parameters = [](const ComponentConfig& head, Index classes) {
        return 4'307'840 + NetworkFixture({{"linear"}, head, classes}, {1, 256}).count_parameters();
    };
    CHECK(count_model_parameters({"softmax"}, 5) == 4'309'125);
    CHECK(count_model_parameters({"regression", {{"output", "beckham"}}}, 8) == 4'309'905);
    CHECK(count_model_parameters({"regression", {{"output", "beckham"}}}, 5) == 4'309'131);
    CHECK(count_model_parameters({"poisson", {{"tau", 1.0}}}, 8) == 4'308'097);
    CHECK(count_model_parameters({"binomial", {{"tau", 1.0}}}, 5) == 4'308'097);
}

TEST_CASE("frozen stages have no backward pass and keep their parameters") {
    const Architecture architecture{
        {.name = "resnet18", .width = 2, .frozen_stages = 4}, {"normal"}, 3};
    NetworkFixture network(architecture, {2, 16, 16, 3});
    Optimizer adam(*network.backend, {.hyperparameters = {.weight_decay = 0.1}});
    adam.minimize(batch_loss(architecture, {}, network.output.head_parameters,
                             network.make_constant({0, 2}), network.layers),
                  network.layers);
    // layer4 has five convolutions, of which two read the frozen layer3.
    CHECK(network.count_nodes<ConvolutionWeightGradient>() == 5);
    CHECK(network.count_nodes<ConvolutionInputGradient>() == 3);

    const StateDict before = network.weights.get_state_dict();
    Program program(*network.backend, network.graph, {});
    Random random(0);
    for (double& pixel : program.input("x").values<double>()) pixel = random.next_normal();
    adam.step(program, 0.01);
    for (const auto& [name, tensor] : network.weights.get_state_dict()) {
        CAPTURE(name);
        const bool trained =
            name.starts_with("layer4") || !network.backbone->get_parameter_group(name);
        const bool is_unchanged = to_doubles(tensor) == to_doubles(before.at(name));
        if (!trained || name.ends_with("weight")) CHECK(is_unchanged == !trained);
    }
}

TEST_CASE("ten Adam steps of a narrow ResNet match PyTorch with every GEMM provider") {
    std::vector<CpuOptions> configurations;
    for (const InstructionSet set : get_supported_instruction_sets())
        configurations.push_back({2, GemmProvider::builtin, set});
    if (has_openblas()) configurations.push_back({2, GemmProvider::openblas});
    for (const CpuOptions& options : configurations) {
        const auto backend = make_cpu_backend(options);
        INFO(backend->get_description());
        const StepErrors errors = check_resnet_steps(*backend);
        MESSAGE("losses within ", errors.loss, ", weights within ", errors.weights,
                " of their norm and ", errors.changes, " of their change");
    }
}
