// The objects behind the C API's two handles. A model is compiled once, when it is loaded, and each
// context runs a replica of that program that shares the packed weights.
#pragma once

#include <forward_list>

#include "engine/core/caching_allocator.h"
#include "engine/core/error.h"
#include "engine/core/parallel.h"
#include "tools/capi/rung.h"
#include "tools/inference/predictor.h"

namespace rung::capi {

inline void check_not_null(const void* pointer, const char* name) {
    if (pointer == nullptr) throw make_argument_error("{} must not be null", name);
}

// Returns function(). Gives `code` to any user error other than out_of_memory, since lower layers
// do not know whether their arguments came from the model file or from the caller.
auto call_with_error_code(ErrorCode code, const auto& function) {
    try {
        return function();
    } catch (const Error& error) {
        if (!error.is_user_error() || error.get_code() == ErrorCode::out_of_memory) throw;
        throw error.with_code(code);
    }
}

// Throws an argument error unless all fields are valid and the rows fit in `pixels.size`.
void check_pixels(const rung_pixels& pixels);
// Returns u8 or u16 [height, width, 1 or 3]. `pixels` must have passed `check_pixels`.
Tensor convert_pixels(const rung_pixels& pixels);

struct CompiledModel {
    CompiledModel(Model loaded_model, const rung_options& options);

    Model model;  // without its weights
    int thread_count;
    Index batch_size;
    std::unique_ptr<Backend> backend;
    std::optional<Predictor> prototype;  // only replicated, never run
};

// Owned by the caller.
struct OutputBuffers {
    rung_prediction* predictions;
    float* probabilities;
    std::size_t capacity;
};

class Context {
public:
    explicit Context(std::shared_ptr<const CompiledModel> compiled);

    // Each throws for an invalid argument or a corrupt model. An unreadable input sets only the
    // status of its prediction.
    void predict_encoded(std::span<const rung_bytes> files, const OutputBuffers& outputs);
    void predict_pixels(std::span<const rung_pixels> images, const OutputBuffers& outputs);
    void predict_rows(std::span<const char* const> names, const char* const* cells, Index row_count,
                      const OutputBuffers& outputs);

private:
    const Preprocessing& get_preprocessing() const { return compiled_->model.preprocessing; }
    void check_input_name(std::string_view name) const;
    void prepare_image(const Tensor& image, Index row);
    // prepare_input(input, row) writes one input to a row of `batch_`, or throws a user error.
    void predict_inputs(Index input_count, FunctionRef<Index, Index> prepare_input,
                        const OutputBuffers& outputs);
    void run_batch(Index first, Index row_count, const OutputBuffers& outputs);

    std::shared_ptr<const CompiledModel> compiled_;
    std::unique_ptr<Backend> backend_;
    Predictor predictor_;
    InputBatch batch_;
    std::vector<PredictionResult> results_;
    CachingAllocator allocator_;
    std::forward_list<std::string> error_messages_;
};

}  // namespace rung::capi
