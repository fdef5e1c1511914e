// The program that against_timm.py runs:
//
//     pooled_features BACKBONE WEIGHTS OUT INPUT...
//
// An input is an image, preprocessed as by `predict`, or a safetensors file whose tensor "images"
// is the network input. OUT receives the features of each input, keyed by its path.
#include <cstdio>

#include "data/codecs/decode.h"
#include "engine/backends/cpu/cpu_backend.h"
#include "engine/core/files.h"
#include "engine/nn/layers.h"
#include "tools/inference/input_binder.h"
#include "tools/pretrained/pretrained.h"

using namespace rung;

static Tensor compute_features(const std::string& path, const Model& model,
                               Parameters& parameters) {
    Graph graph;
    const auto compile_program = [&](Value images) {
        const Layers layers(graph, parameters, Mode::prediction);
        return Program(
            parameters.get_backend(), graph,
            {make_backbone(model.architecture.backbone)->build_graph(images, layers).features});
    };
    if (path.ends_with(".safetensors")) {
        const Tensor images = read_safetensors(path).tensors.at("images");
        Program program = compile_program(graph.input("images", images.get_type()));
        program.input("images").copy_from(images);
        program.run();
        return program.output().clone();
    }
    const ImageTransform& transform = *model.preprocessing.find_image_transform();
    const PreparedImage image = transform.prepare_image(decode_image(read_file(path)).value());
    const Shape& shape = image.pixels.get_shape();
    const PreparedInputs inputs{image.pixels.reshape({1, shape[0], shape[1], shape[2]}),
                                {transform.compute_gain(image.max_value_16bit)}};
    const InputBinder binder(model, inputs);
    Program program = compile_program(binder.declare_inputs(graph, 1, DType::f32));
    binder.bind_batch(program, inputs, make_row_indices(1),
                      make_inference_transforms(transform, inputs, make_row_indices(1)));
    program.run();
    return program.output().clone();
}

int main(int argc, char** argv) {
    if (argc < 5) {
        std::fputs("usage: pooled_features BACKBONE WEIGHTS OUT INPUT...\n", stderr);
        return 2;
    }
    Model model{.architecture = {{argv[1]}}};
    const PretrainedWeights pretrained =
        load_pretrained_weights(argv[2], model.architecture.backbone);
    model.normalization = pretrained.normalization;
    model.preprocessing.set_input(ImageTransform{});

    const auto backend = make_cpu_backend();
    Parameters parameters(*backend, 0);
    pretrained.initialize_parameters(parameters);
    TensorFile result;
    for (int i = 4; i < argc; ++i)
        result.tensors[argv[i]] = compute_features(argv[i], model, parameters);
    write_safetensors(argv[3], result);
}
