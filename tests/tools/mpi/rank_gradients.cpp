// Runs one TrainingStep on each of a few batches under mpirun, and saves each rank's gradients and
// running statistics in DIRECTORY/<world size>-<rank>.safetensors.
//
// SGD's first step changes a weight by the learning rate times its gradient. With a large learning
// rate, the weight's rounding error is negligible against the gradient's.

#include "engine/backends/cpu/cpu_backend.h"
#include "engine/core/format.h"
#include "engine/distributed/mpi_process_group.h"
#include "tools/training/training_step.h"

namespace rung {
namespace {

constexpr double learning_rate = 0x1p20;
constexpr Index image_size = 64, class_count = 5;

PreparedInputs make_random_inputs(bool has_images, Index count) {
    Random random(1);
    const Tensor values = has_images ? Tensor(DType::u8, {count, image_size, image_size, 3})
                                     : Tensor(DType::f32, {count, 10});
    for (Index i = 0; i < values.get_element_count(); ++i) {
        values.elements().set(i, has_images ? random.uniform(0, 256) : random.next_normal());
    }
    return {values, std::vector<float>(has_images ? count : 0, 1)};
}

void add_case(const std::string& backbone, Index size, ProcessGroup* process_group,
              StateDict& results) {
    Model model{{{.name = backbone, .width = 8, .dropout = 0.2}, {"normal"}, class_count}};
    const bool has_images = get_backbone_info({backbone}).input_kind == InputKind::image;
    const ImageTransform transform{{image_size, image_size}, {image_size, image_size}};
    model.preprocessing.set_input(has_images ? InputTransform(transform) : ColumnTransformer());
    const PreparedInputs inputs = make_random_inputs(has_images, size);
    Batch batch{Tensor::of({size}, make_row_indices(size)), Tensor(DType::i32, {size})};
    for (Index i = 0; i < size; ++i)
        batch.labels.elements().set(i, static_cast<double>(i * 3 % class_count));
    if (has_images)
        batch.augmentations = make_inference_transforms(transform, inputs, make_row_indices(size));

    const auto backend = make_cpu_backend({.threads = 1});
    Parameters parameters(*backend, 0);
    const StepOptions options{.architecture = model.architecture,
                              .loss_config = {.class_weights = {1, 2, 0.5, 1, 3}},
                              .optimizer = {.hyperparameters = {.method = OptimizerMethod::sgd}},
                              .process_group = process_group};
    TrainingStep step(options, parameters, InputBinder(model, inputs, *backend), inputs);
    step.get_program(size);
    const StateDict before = parameters.get_state_dict();
    const double loss = step.run_step(batch, learning_rate);

    const std::string prefix = format_text("{} at batch {}/", backbone, size);
    results[prefix + "loss/"] = Tensor::of<double>({1}, {loss});
    for (const auto& [name, after] : parameters.get_state_dict()) {
        const bool is_statistic = name.contains(".running_");
        for (Index i = 0; i < after.get_element_count() && !is_statistic; ++i) {
            after.elements().set(
                i, (before.at(name).elements()[i] - after.elements()[i]) / learning_rate);
        }
        results[prefix + (is_statistic ? "statistics/" : "gradients/") + name] = after;
    }
}

}  // namespace
}  // namespace rung

int main(int argc, char** argv) {
    using namespace rung;
    if (argc != 2) return 2;
    const auto job = init_mpi_process_group();
    const int world_size = job->get_world_size();
    TensorFile file;
    for (const char* backbone : {"mlp", "resnet18"}) {
        for (const Index size : {7, 2, 1})
            add_case(backbone, size, world_size > 1 ? job.get() : nullptr, file.tensors);
    }
    write_safetensors(format_text("{}/{}-{}.safetensors", argv[1], world_size, job->get_rank()),
                      file);
    job->finalize();
}
