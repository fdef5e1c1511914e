#include "tools/bench/workload.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "tools/training/stopwatch.h"

namespace rung {
namespace {

// The values in tools/bench/torch_step.py.
constexpr Index table_feature_count = 10;
constexpr double learning_rate = 1e-4;
constexpr double weight_decay = 1e-5;

bool has_image_input(const WorkloadOptions& options) {
    return get_backbone_info({options.model}).input_kind == InputKind::image;
}

Model make_model(const WorkloadOptions& options) {
    Model model{
        .architecture = {.backbone = {.name = options.model}, .classes = options.class_count}};
    const ImageSize size{options.image_size, options.image_size};
    if (has_image_input(options)) model.preprocessing.set_input(ImageTransform{size, size});
    return model;
}

PreparedInputs make_random_inputs(const WorkloadOptions& options) {
    Random random(0);
    if (!has_image_input(options)) {
        const Tensor features(DType::f32, {options.batch_size, table_feature_count});
        for (float& x : features.values<float>()) x = static_cast<float>(random.next_normal());
        return {features};
    }
    // Beyond this many pixels, which exceed any CPU cache, the batch repeats images. Whether it
    // fits in memory then depends only on the network's activations.
    constexpr Index max_pixel_count = 16'000'000;
    const Index images = std::clamp<Index>(
        max_pixel_count / options.image_size / options.image_size, 1, options.batch_size);
    // Training caches 8-bit images as u8; prediction converts them to u16.
    const Tensor image_cache(options.infer ? DType::u16 : DType::u8,
                             {images, options.image_size, options.image_size, 3});
    for (Index i = 0; i < image_cache.get_element_count(); ++i)
        image_cache.elements().set(i, static_cast<double>(random.next_index(256)));
    return {image_cache, std::vector<float>(images, 1)};
}

Batch make_full_batch(const Model& model, const PreparedInputs& inputs, Index size) {
    std::vector<std::int32_t> rows = make_row_indices(size);
    for (std::int32_t& row : rows) row %= static_cast<std::int32_t>(inputs.get_sample_count());
    Batch batch{.indices = Tensor::of({size}, rows), .labels = Tensor(DType::i32, {size})};
    Random random(1);
    for (std::int32_t& label : batch.labels.values<std::int32_t>()) {
        label = static_cast<std::int32_t>(random.next_index(model.architecture.classes));
    }
    const ImageTransform* transform = model.preprocessing.find_image_transform();
    if (transform) batch.augmentations = make_inference_transforms(*transform, inputs, rows);
    return batch;
}

StateDict make_initial_weights(const Model& model, const PreparedInputs& inputs, Backend& backend) {
    Parameters parameters(backend, 0);
    Graph graph;
    Layers layers(graph, parameters, Mode::prediction);
    head_parameters(model.architecture,
                    InputBinder(model, inputs).declare_inputs(graph, 1, DType::f32), layers);
    return parameters.get_state_dict();
}

std::vector<KernelProfile> measure_median_profile(Program& program) {
    constexpr int run_count = 5;
    std::vector<KernelProfile> runs[run_count];
    for (auto& run : runs) run = program.profile_kernels();
    std::vector<KernelProfile> steps = runs[0];
    for (std::size_t i = 0; i < steps.size(); ++i) {
        double times[run_count];
        for (int run = 0; run < run_count; ++run) times[run] = runs[run][i].seconds;
        std::ranges::sort(times);
        steps[i].seconds = times[run_count / 2];
    }
    return steps;
}

}  // namespace

Workload::Workload(const WorkloadOptions& options, const ExecutionContext& context)
    : process_group_(context.process_group),
      backend_(make_backend(options.device, context)),
      model_(make_model(options)),
      inputs_(make_random_inputs(options)),
      batch_(make_full_batch(model_, inputs_, options.batch_size)) {
    const DType precision = get_activation_dtype(options.device, model_.architecture.backbone);
    if (options.infer) {
        model_.weights = make_initial_weights(model_, inputs_, *backend_);
        predictor_.emplace(model_, *backend_, precision, context.thread_count);
        predictor_->get_forward_pass(inputs_).reserve_batch(options.batch_size);
        model_.weights.clear();
    } else {
        const StepOptions step{.architecture = model_.architecture,
                               .optimizer = {.hyperparameters = {.weight_decay = weight_decay}},
                               .precision = precision,
                               .process_group = process_group_,
                               .local_statistics = options.local_statistics,
                               .batch_size_hint = "set --batch {0}"};
        parameters_.emplace(*backend_, 0);
        step_.emplace(step, *parameters_, InputBinder(model_, inputs_, *backend_), inputs_);
    }
}

std::vector<OpProfile> Workload::profile_ops() {
    Program& program = step_ ? step_->get_program(batch_.size())
                             : predictor_->get_forward_pass(inputs_).reserve_batch(batch_.size());
    // GEMMs of different sizes have different throughput, so they are grouped separately.
    std::map<std::tuple<std::string, std::string, Index>, OpProfile> groups;
    for (const KernelProfile& step : measure_median_profile(program)) {
        const KernelInfo& info = step.kernel;
        const std::string kernel = info.name + (info.isa.empty() ? "" : '/' + info.isa) +
                                   (info.is_reference ? " (reference)" : "");
        const auto key = std::tuple(step.op, kernel, step.flops > 0 ? step.bytes : 0);
        OpProfile& op = groups.try_emplace(key, step.op, kernel, step.label).first->second;
        op.call_count += 1;
        op.seconds += step.seconds;
        op.flops += step.flops;
        op.bytes += static_cast<double>(step.bytes);
    }
    auto ops = groups | std::views::values | std::ranges::to<std::vector>();
    std::ranges::sort(ops, std::greater(), &OpProfile::seconds);
    return ops;
}

std::vector<double> Workload::repeat_step(
    const std::function<bool(Index, double)>& should_continue) {
    std::vector<double> times;
    const Stopwatch total;
    for (bool is_running = true; is_running;) {
        const Stopwatch step_stopwatch;
        if (step_) step_->run_step(batch_, learning_rate);
        if (predictor_) predictor_->compute_outputs(inputs_, batch_.indices.values<std::int32_t>());
        times.push_back(step_stopwatch.get_elapsed_seconds());
        is_running = should_continue(std::ssize(times), total.get_elapsed_seconds());
        if (process_group_ != nullptr) process_group_->broadcast(&is_running, sizeof is_running);
    }
    return times;
}

std::vector<double> Workload::time_steps(int min_step_count, double min_seconds) {
    repeat_step([](Index step_count, double seconds) { return step_count < 3 && seconds < 1; });
    return repeat_step([=](Index step_count, double seconds) {
        return step_count < min_step_count || seconds < min_seconds;
    });
}

}  // namespace rung
