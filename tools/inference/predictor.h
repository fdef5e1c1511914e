// Computes predictions from prepared inputs. The network runs on any backend and outputs the head
// parameters; calibration and class probabilities are computed on the host in f64.
#pragma once

#include "engine/nn/parameters.h"
#include "tools/inference/input_binder.h"
#include "tools/inference/prediction.h"

namespace rung {

// Returns the batch size limit for prediction, which decreases with the size of an input.
Index get_max_batch_size(const Model& model);

// Streaming in chunks of this many rows gives the same bits as one call with all rows.
Index get_chunk_row_count(const Model& model);

struct NetworkOutputs {
    Tensor head_parameters;  // f64 [rows, parameters], averaged over members and views
    Tensor ood_features;     // only for images; see ood_detector.h
};

// The network in prediction mode. The parameter values may change between calls.
class ForwardPass {
public:
    // `model` and `parameters` must outlive this object.
    ForwardPass(const Model& model, Parameters& parameters, InputBinder binder, DType precision);
    // Replicates the program of `original` on the backend of `parameters`.
    ForwardPass(const Model& model, Parameters& parameters, const ForwardPass& original);

    // The first call selects the batch size from the row count.
    NetworkOutputs compute_outputs(const PreparedInputs& inputs, RowIndices rows);
    Tensor compute_head_parameters(const PreparedInputs& inputs, RowIndices rows) {
        return compute_outputs(inputs, rows).head_parameters;
    }

    // Compiles for `batch_size`, unless the current program's batch size is at least as large.
    Program& reserve_batch(Index batch_size);
    Index get_batch_size() const { return batch_size_; }
    const InputBinder& get_input_binder() const { return binder_; }

private:
    const Model& model_;
    Parameters& parameters_;
    InputBinder binder_;
    DType precision_;
    Index batch_size_ = 0;
    bool has_ood_features_ = false;
    std::vector<std::int32_t> padded_rows_;
    std::optional<Program> program_;
};

struct BatchOutputs {
    Tensor probabilities;  // f32 [rows, classes], calibrated
    Tensor ood_scores;     // f32 [rows]; a score above 1 is out of distribution
};

class Predictor {
public:
    // `model` and `backend` must outlive this object.
    Predictor(const Model& model, Backend& backend, DType precision, int thread_count);
    // A replica for another thread, which shares the packed weights. See Program::create_replica.
    Predictor(const Predictor& original, Backend& backend);

    // Compiles for inputs like `example`; `batch_size` is then the maximum. Releases the references
    // to the model's weights.
    void compile_and_release_weights(const PreparedInputs& example, Index batch_size);

    // Runs all rows of `batch`. Sets results[i], for i < results.size(), to the prediction or the
    // error of row i. Allocates as `compute_outputs` does, plus a copy of each error.
    BatchOutputs predict_batch(const InputBatch& batch, std::span<PredictionResult> results);

    // If `rows` fits in one batch and an earlier call had as many, this allocates only tensors,
    // which a CachingAllocator can supply.
    BatchOutputs compute_outputs(const PreparedInputs& inputs, RowIndices rows);
    Tensor compute_probabilities(const PreparedInputs& inputs, RowIndices rows) {
        return compute_outputs(inputs, rows).probabilities;
    }

    // Returns a forward pass that accepts `inputs`.
    ForwardPass& get_forward_pass(const PreparedInputs& inputs);

private:
    Tensor run_probability_pass(const Tensor& head_parameters);

    const Model& model_;
    DType precision_;
    int thread_count_;
    Parameters parameters_;
    std::optional<ForwardPass> forward_pass_;
    std::optional<ProbabilityPass> probability_pass_;
    std::vector<std::int32_t> row_indices_;
};

// `probabilities` is f32 [rows, classes].
Probabilities get_probability_row(const Tensor& probabilities, Index row);

Prediction make_prediction(const Model& model, const BatchOutputs& outputs, Index row);
std::vector<Prediction> make_predictions(const Model& model, const BatchOutputs& outputs,
                                         int thread_count = 1);

}  // namespace rung
