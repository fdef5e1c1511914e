// The CPU tests that need the backbones of rung_models.
#include <doctest/doctest.h>

#include "engine/backends/cpu/cpu_backend.h"
#include "tests/fixtures/resnet_steps.h"

namespace rung::testing {
namespace {

// The graph has no head, so every node belongs to the backbone, its gradient or the optimizer.
void check_no_reference_kernel(const BackboneConfig& config, const Shape& shape, Mode mode) {
    const auto backend = make_cpu_backend();
    Parameters parameters(*backend, 0);
    Optimizer optimizer(*backend, {});
    Graph graph;
    const Layers layers(graph, parameters, mode);
    const Value input = graph.input("input", {DType::f32, shape});
    const Value features = make_backbone(config)->build_graph(input, layers).features;
    if (mode == Mode::training) optimizer.minimize(features, layers);
    for (const KernelProfile& node : Program(*backend, graph, {features}).describe_kernels()) {
        INFO(config.name, " on ", shape.to_string(), ": ", node.op, " in layer ", node.label);
        CHECK(!node.kernel.is_reference);
        CHECK(!node.kernel.name.empty());
    }
}

TEST_CASE("no node of any f32 backbone gets a reference kernel, in training or inference") {
    for (const std::string& name : get_backbone_names()) {
        const bool is_image = get_backbone_info({name}).input_kind == InputKind::image;
        const BackboneConfig config = {
            .name = name, .hidden = {32, 8}, .width = 16, .dropout = 0.1};
        for (const Mode mode : {Mode::training, Mode::prediction}) {
            check_no_reference_kernel(config, is_image ? Shape{2, 64, 64, 3} : Shape{2, 7}, mode);
            // Above 1024 rows, bias gradients use a different kernel.
            if (!is_image) check_no_reference_kernel(config, {2048, 7}, mode);
        }
    }
}

TEST_CASE("ten steps of a ResNet match PyTorch's with both GEMM providers") {
    check_resnet_steps(*make_cpu_backend({.gemm_provider = GemmProvider::builtin}));
    if (has_openblas())
        check_resnet_steps(*make_cpu_backend({.gemm_provider = GemmProvider::openblas}));
}

}  // namespace
}  // namespace rung::testing
