// Fine-tunes and explains a backbone that is defined only here. Unlike a ResNet, it has two stages,
// stride 3, no max pooling, a parameter under "head.", and other names in its pretrained file.
#include "tests/models/graph_fixture.h"
#include "tests/support/support.h"
#include "tools/api/api.h"
#include "tools/explain/saliency_map.h"

namespace rung::testing {
namespace {

struct PatchNet : Backbone {
    using Backbone::Backbone;

    BackboneInfo describe_backbone() const override { return {InputKind::image, 2, {3, 8, 1e-2}}; }

    BackboneOutput build_graph(Value images, const Layers& layers) const override {
        const Layers stem = get_stage_layers(0, layers), body = get_stage_layers(1, layers);
        const Value x = relu(stem.convolution("embed", images, {.channels = 4, .stride = 3}));
        const Value y = relu(body.convolution("mix", x, {.channels = 4, .padding = 1}));
        return {body.linear("head.proj", global_average_pool(y), 4, false), {{x, 3}, {y, 3}}, x};
    }

    std::optional<ParameterGroup> get_parameter_group(std::string_view name) const override {
        if (name == "embed.weight") return ParameterGroup{0};
        if (name == "mix.weight" || name == "head.proj.weight") return ParameterGroup{1};
        return std::nullopt;
    }

    std::optional<std::string> map_pretrained_name(std::string_view name) const override {
        return Backbone::map_pretrained_name(name == "patch_embed.weight" ? "embed.weight" : name);
    }
};

TEST_CASE("a backbone defined in one place works in training, inference and saliency") {
    register_backbone("patch_net",
                      [](const BackboneConfig& config) -> std::shared_ptr<const Backbone> {
                          return std::make_shared<PatchNet>(config);
                      });
    Random random(0);
    const auto make_random_tensor = [&](DType dtype, const Shape& shape, double max_value) {
        return generate_tensor(shape, [&](Index) { return random.uniform(0, max_value); }, dtype);
    };
    const StateDict file = {{"patch_embed.weight", make_random_tensor(DType::f32, {4, 3, 3, 3}, 1)},
                            {"mix.weight", make_random_tensor(DType::f32, {4, 4, 3, 3}, 0.1)},
                            {"head.proj.weight", make_random_tensor(DType::f32, {4, 4}, 0.1)},
                            {"head.fc.weight", make_random_tensor(DType::f32, {10, 4}, 1)}};
    const TemporaryDirectory directory;
    write_safetensors(directory / "weights.safetensors", {file});
    ImageArray data{"noise", make_random_tensor(DType::u8, {60, 24, 24, 3}, 255)};
    for (int row = 0; row < 60; ++row) data.labels.push_back(std::to_string(row % 3));

    Config config = apply_overrides({}, {"model.backbone=patch_net", "model.frozen_stages=1",
                                         "train.backbone_learning_rate=1e-5", "data.size=24"});
    config.model.weights = directory / "weights.safetensors";
    TrainingCallback callback;
    CancellationToken cancellation;
    train_model(config, data, {directory / "run"}, callback, cancellation);
    const Model model = load_model(directory / "run");
    CHECK(to_doubles(model.weights.at("embed.weight")) ==
          to_doubles(file.at("patch_embed.weight")));
    // head.proj starts from the file, and is trained at the backbone's learning rate.
    const double change = to_doubles(model.weights.at("head.proj.weight"))[0] -
                          to_doubles(file.at("head.proj.weight"))[0];
    CHECK((change != 0 && std::abs(change) < 1e-3));
    CHECK(model.ood_detector.mahalanobis.mean.size() == 4 + 64);  // channel means and layout grid

    InferenceSession session(model, {});
    const PreparedInputs inputs = open_inputs(model, {data}, {}, false).read_chunk(1)->inputs;
    const SaliencyMap map = compute_saliency_map(model, *session.backend, inputs, 0, 1);
    CHECK((map.feature_map_size.width == 8 && std::abs(map.get_peak_value()) == 1));
    check_user_error([&] { compute_saliency_map(model, *session.backend, inputs, 0, 2); },
                     "[0, 2)");
    config.model.backbone.frozen_stages = 3;
    check_user_error(
        [&] { train_model(config, data, {directory / "other"}, callback, cancellation); },
        "model.frozen_stages");
}

}  // namespace
}  // namespace rung::testing
