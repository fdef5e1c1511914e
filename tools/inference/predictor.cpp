#include "tools/inference/predictor.h"

#include <algorithm>
#include <cmath>

#include "data/codecs/prefetch.h"
#include "engine/core/error.h"
#include "engine/core/parallel.h"
#include "tools/inference/batch_memory.h"
#include "tools/inference/ensemble.h"
#include "tools/inference/ood_detector.h"

namespace rung {
namespace {

constexpr Index block_rows = 1024;

// Calls function(first, end) in parallel for blocks of rows that cover [0, row_count).
void for_each_row_block(int thread_count, Index row_count, FunctionRef<Index, Index> function) {
    parallel_for(thread_count, ceil_div(row_count, block_rows), [&](Index block, int) {
        function(block * block_rows, std::min(row_count, (block + 1) * block_rows));
    });
}

Tensor compute_ood_scores_in_parallel(const Model& model, const OodInputs& batch,
                                      int thread_count) {
    const Index row_count = std::ssize(batch.rows);
    if (row_count <= block_rows || batch.ood_features) return compute_ood_scores(model, batch);
    Tensor scores(DType::f32, {row_count});
    for_each_row_block(thread_count, row_count, [&](Index first, Index end) {
        const RowIndices rows = batch.rows.subspan(first, end - first);
        const Tensor block = compute_ood_scores(model, {batch.inputs, rows, batch.ood_features});
        scores.slice_rows(first, end - first).copy_from(block);
    });
    return scores;
}

}  // namespace

Index get_max_batch_size(const Model& model) {
    constexpr Index max_pixels = Index{32} * 224 * 224;
    constexpr Index max_table_rows = 1024, max_features = max_table_rows * 1024;
    if (const ImageTransform* image = model.preprocessing.find_image_transform()) {
        return std::clamp<Index>(max_pixels / (image->size.width * image->size.height), 1, 128);
    }
    const Index feature_count = model.preprocessing.get_column_transformer().get_feature_count();
    return std::clamp<Index>(max_features / std::max<Index>(feature_count, 1), 16, max_table_rows);
}

Index get_chunk_row_count(const Model& model) {
    // The output per row grows with the class count.
    const Index batches = std::clamp<Index>(512 / model.architecture.classes, 2, 16);
    return get_max_batch_size(model) * (model.preprocessing.find_image_transform() ? 2 : batches);
}

ForwardPass::ForwardPass(const Model& model, Parameters& parameters, InputBinder binder,
                         DType precision)
    : model_(model), parameters_(parameters), binder_(std::move(binder)), precision_(precision) {}

ForwardPass::ForwardPass(const Model& model, Parameters& parameters, const ForwardPass& original)
    : ForwardPass(model, parameters, original.binder_, original.precision_) {
    batch_size_ = original.batch_size_;
    has_ood_features_ = original.has_ood_features_;
    if (original.program_) program_ = original.program_->create_replica(parameters.get_backend());
}

Program& ForwardPass::reserve_batch(Index batch_size) {
    const auto compile_program = [this](Index row_count) {
        Graph graph;
        const Layers layers(graph, parameters_, Mode::prediction);
        const auto [head_parameters, backbone_outputs] =
            build_ensemble(model_, binder_.declare_views(graph, row_count, precision_), layers);
        std::vector<Value> outputs = {head_parameters};
        if (const Value feature_map = backbone_outputs[0].ood_feature_map)
            outputs.push_back(pool_ood_features(graph, feature_map));
        has_ood_features_ = outputs.size() > 1;
        return Program(parameters_.get_backend(), graph, outputs);
    };
    if (batch_size > batch_size_) {
        program_.reset();
        batch_size_ = 0;
        const BatchMemoryOptions options{"use a batch size of at most {0}, or allow more memory"};
        program_ = compile_within_memory_limit(parameters_, batch_size, options, compile_program);
        batch_size_ = batch_size;
    }
    return *program_;
}

NetworkOutputs ForwardPass::compute_outputs(const PreparedInputs& inputs, RowIndices rows) {
    // Each program has its own packed weights, so one runs all batches and the last is padded.
    const Index row_count = std::ssize(rows);
    const Index chunk_rows = std::clamp<Index>(row_count, 1, get_chunk_row_count(model_));
    Program& program =
        reserve_batch(ceil_div(chunk_rows, ceil_div(chunk_rows, get_max_batch_size(model_))));

    const auto get_result_shape = [&](int output) {
        return program.output(output).get_shape().with_dimension(0, row_count);
    };
    NetworkOutputs result{Tensor(DType::f64, get_result_shape(0))};
    if (has_ood_features_) result.ood_features = Tensor(DType::f32, get_result_shape(1));
    for (Index first = 0; first < row_count; first += batch_size_) {
        const Index size = std::min(batch_size_, row_count - first);
        if (row_count > batch_size_ && model_.preprocessing.find_image_transform()) {
            prefetch_rows(inputs.values,
                          rows.subspan(first, std::min(2 * batch_size_, row_count - first)));
        }
        padded_rows_.assign_range(rows.subspan(first, size));
        padded_rows_.resize(batch_size_, rows[first]);
        binder_.bind_views(program, inputs, padded_rows_);
        program.run();
        const auto copy_output = [&](int index, const Tensor& target) {
            target.slice_rows(first, size).copy_from(program.output(index).slice_rows(0, size));
        };
        copy_output(0, result.head_parameters);
        if (has_ood_features_) copy_output(1, result.ood_features);
    }
    return result;
}

Predictor::Predictor(const Model& model, Backend& backend, DType precision, int thread_count)
    : model_(model), precision_(precision), thread_count_(thread_count), parameters_(backend, 0) {
    parameters_.set_initial_state(model.weights, model.source.string());
}

Predictor::Predictor(const Predictor& original, Backend& backend)
    : Predictor(original.model_, backend, original.precision_, original.thread_count_) {
    if (original.forward_pass_) forward_pass_.emplace(model_, parameters_, *original.forward_pass_);
}

void Predictor::compile_and_release_weights(const PreparedInputs& example, Index batch_size) {
    get_forward_pass(example).reserve_batch(batch_size);
    parameters_.set_initial_state({}, model_.source.string());
}

ForwardPass& Predictor::get_forward_pass(const PreparedInputs& inputs) {
    if (!forward_pass_ || !forward_pass_->get_input_binder().accepts_inputs(inputs)) {
        forward_pass_.emplace(model_, parameters_, InputBinder(model_, inputs), precision_);
    }
    return *forward_pass_;
}

Tensor Predictor::run_probability_pass(const Tensor& head_parameters) {
    const Architecture& architecture = model_.architecture;
    const Index row_count = head_parameters.get_shape()[0];
    if (row_count == 0 || row_count > forward_pass_->get_batch_size()) {
        return compute_class_probabilities(architecture, model_.calibration, head_parameters,
                                           thread_count_);
    }
    if (!probability_pass_ || probability_pass_->get_max_rows() < row_count) {
        probability_pass_.emplace(architecture, model_.calibration, head_parameters.get_shape());
    }
    Tensor probabilities(DType::f32, {row_count, architecture.classes});
    probability_pass_->compute_probabilities(head_parameters, probabilities);
    return probabilities;
}

BatchOutputs Predictor::compute_outputs(const PreparedInputs& inputs, RowIndices rows) {
    const auto [head_parameters, ood_features] =
        get_forward_pass(inputs).compute_outputs(inputs, rows);
    try {
        const Tensor probabilities = run_probability_pass(head_parameters);
        for (const float p : probabilities.values<float>()) {
            if (std::isfinite(p)) continue;
            throw make_model_error("corrupt model: expected finite probabilities, got {}", p)
                .with_hint("Copy the file again.");
        }
        return {probabilities, compute_ood_scores_in_parallel(model_, {inputs, rows, ood_features},
                                                              thread_count_)};
    } catch (const Error& error) {
        if (!error.is_user_error()) throw;
        throw error.with_code(ErrorCode::invalid_model).with_location(model_.source.string());
    }
}

BatchOutputs Predictor::predict_batch(const InputBatch& batch,
                                      std::span<PredictionResult> results) {
    const Index row_count = batch.inputs.get_sample_count();
    if (std::ssize(results) > row_count) {
        throw make_internal_error("predict_batch: results has {} elements, expected at most {}",
                                  results.size(), row_count);
    }
    if (std::ssize(row_indices_) != row_count) row_indices_ = make_row_indices(row_count);
    const BatchOutputs outputs = compute_outputs(batch.inputs, row_indices_);
    for_each_row_block(thread_count_, std::ssize(results), [&](Index first, Index end) {
        for (Index row = first; row < end; ++row)
            results[row] = make_prediction(model_, outputs, row);
    });
    for (const auto& [row, error] : batch.errors) {
        if (row < std::ssize(results)) results[row] = std::unexpected(error);
    }
    return outputs;
}

Probabilities get_probability_row(const Tensor& probabilities, Index row) {
    const Index class_count = probabilities.get_shape()[1];
    return probabilities.values<float>().subspan(row * class_count, class_count);
}

Prediction make_prediction(const Model& model, const BatchOutputs& outputs, Index row) {
    return make_prediction(model, get_probability_row(outputs.probabilities, row),
                           outputs.ood_scores.values<float>()[row]);
}

std::vector<Prediction> make_predictions(const Model& model, const BatchOutputs& outputs,
                                         int thread_count) {
    std::vector<Prediction> results(outputs.ood_scores.get_element_count());
    for_each_row_block(thread_count, std::ssize(results), [&](Index first, Index end) {
        for (Index row = first; row < end; ++row)
            results[row] = make_prediction(model, outputs, row);
    });
    return results;
}

}  // namespace rung
