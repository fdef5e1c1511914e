#include "tools/capi/context.h"

#include <cmath>

#include "data/codecs/decode.h"
#include "data/schema/column_names.h"
#include "data/schema/text.h"
#include "engine/backends/cpu/cpu_backend.h"

namespace rung::capi {
namespace {

constexpr int max_thread_count = 256, max_batch_size = 4096;

int resolve_option(int value, int max_value, const char* name) {
    if (value >= 0 && value <= max_value) return std::max(value, 1);
    throw make_argument_error("options.{} must be in [0, {}], got {}", name, max_value, value);
}

// An invalid environment variable counts as an invalid argument.
std::unique_ptr<Backend> make_builtin_backend(int thread_count) {
    return call_with_error_code(ErrorCode::invalid_argument, [&] {
        return make_cpu_backend({thread_count, GemmProvider::builtin});
    });
}

// Returns the index in `column_names` of each column of `transformer`.
std::vector<Index> find_columns(const ColumnTransformer& transformer,
                                std::span<const char* const> column_names) {
    for (const char* name : column_names) check_not_null(name, "a column name");
    const std::vector<std::string> names(std::from_range, column_names);
    std::vector<Index> indices;
    for (const FeatureColumn& column : transformer.columns) {
        const std::vector<Index> matches = find_column_indices(names, column.name);
        if (matches.size() != 1) {
            throw make_argument_error("expected 1 column {} in names, got {} among {}",
                                      quote_text(column.name), matches.size(),
                                      quote_list(names, 30));
        }
        indices.push_back(matches[0]);
    }
    return indices;
}

rung_prediction convert_prediction(const Prediction& prediction) {
    const auto& [grade, expected_class, interval, decision, reason] = prediction;
    const auto [low, high] = interval;
    return {RUNG_OK, grade, low, high, float(expected_class), decision, to_string(reason), ""};
}

}  // namespace

CompiledModel::CompiledModel(Model loaded_model, const rung_options& options)
    : model(std::move(loaded_model)),
      thread_count(resolve_option(options.threads, max_thread_count, "threads")),
      batch_size(resolve_option(options.batch, max_batch_size, "batch")),
      backend(make_builtin_backend(thread_count)) {
    call_with_error_code(ErrorCode::invalid_model, [&] {
        Predictor original(model, *backend, DType::f32, thread_count);
        original.compile_and_release_weights(model.preprocessing.get_input().allocate_inputs(0),
                                             batch_size);
        model.weights.clear();
        // The replica keeps the packed weights; the unpacked ones are freed with `original`.
        prototype.emplace(original, *backend);
    });
}

Context::Context(std::shared_ptr<const CompiledModel> compiled)
    : compiled_(std::move(compiled)),
      backend_(make_builtin_backend(compiled_->thread_count)),
      predictor_(*compiled_->prototype, *backend_),
      batch_{get_preprocessing().get_input().allocate_inputs(compiled_->batch_size)},
      results_(compiled_->batch_size) {}

void Context::predict_encoded(std::span<const rung_bytes> files, const OutputBuffers& outputs) {
    check_input_name("images");
    for (const rung_bytes& file : files) check_not_null(file.data, "rung_bytes.data");
    const auto prepare_input = [&](Index input, Index row) {
        const auto image =
            decode_image({static_cast<const char*>(files[input].data), files[input].size});
        if (!image) throw Error(image.error());
        prepare_image(*image, row);
    };
    predict_inputs(std::ssize(files), prepare_input, outputs);
}

void Context::predict_pixels(std::span<const rung_pixels> images, const OutputBuffers& outputs) {
    check_input_name("images");
    std::ranges::for_each(images, check_pixels);
    const auto prepare_input = [&](Index input, Index row) {
        prepare_image(convert_pixels(images[input]), row);
    };
    predict_inputs(std::ssize(images), prepare_input, outputs);
}

void Context::predict_rows(std::span<const char* const> names, const char* const* cells,
                           Index row_count, const OutputBuffers& outputs) {
    check_input_name("rows");
    const ColumnTransformer& transformer = get_preprocessing().get_column_transformer();
    const std::vector<Index> indices = find_columns(transformer, names);
    const ConvertOptions convert_options{get_preprocessing().source_schema.missing_values};
    std::vector<std::string_view> row_cells(indices.size());
    const auto prepare_input = [&](Index input, Index row) {
        for (std::size_t column = 0; column < indices.size(); ++column) {
            const char* cell = cells[input * names.size() + indices[column]];
            row_cells[column] = cell != nullptr ? cell : "";
        }
        const std::span<float> features = batch_.inputs.values.slice_rows(row, 1).values<float>();
        std::ranges::fill(features, 0.0F);
        transformer.encode_row(row_cells, convert_options, features.data());
    };
    predict_inputs(row_count, prepare_input, outputs);
}

void Context::check_input_name(std::string_view name) const {
    const std::string& expected = get_preprocessing().get_input().name;
    if (name != expected) throw make_argument_error("the model expects {}, got {}", expected, name);
}

void Context::prepare_image(const Tensor& image, Index row) {
    const ImageTransform& transform = *get_preprocessing().find_image_transform();
    const PreparedImage prepared = transform.prepare_image(image);
    batch_.inputs.gains[row] = transform.compute_gain(prepared.max_value_16bit);
    store_image(prepared.pixels, batch_.inputs.values, row);
}

void Context::predict_inputs(Index input_count, FunctionRef<Index, Index> prepare_input,
                             const OutputBuffers& outputs) {
    const std::size_t min_capacity = input_count * compiled_->model.architecture.classes;
    if (input_count > 0) check_not_null(outputs.predictions, "predictions");
    if (outputs.probabilities != nullptr ? outputs.capacity < min_capacity : outputs.capacity > 0) {
        throw make_argument_error(
            "capacity must be at least {}, or 0 if probabilities is null, got {}", min_capacity,
            outputs.capacity);
    }
    const CachingAllocator::Guard guard(&allocator_);
    error_messages_.clear();
    for (Index first = 0; first < input_count; first += compiled_->batch_size) {
        const Index row_count = std::min(compiled_->batch_size, input_count - first);
        batch_.errors.clear();
        for (Index row = 0; row < row_count; ++row) {
            try {
                prepare_input(first + row, row);
            } catch (const Error& error) {
                if (!error.is_user_error()) throw;
                batch_.errors[row] = error.get_diagnostic();
            }
        }
        run_batch(first, row_count, outputs);
    }
}

// Rows past `row_count` run with stale contents, so that every run has the same shapes.
void Context::run_batch(Index first, Index row_count, const OutputBuffers& outputs) {
    const Tensor probabilities =
        predictor_.predict_batch(batch_, std::span(results_).first(row_count)).probabilities;
    for (Index row = 0; row < row_count; ++row) {
        const PredictionResult& result = results_[row];
        rung_prediction& prediction = outputs.predictions[first + row];
        if (result) {
            prediction = convert_prediction(*result);
        } else {
            const char* message = error_messages_.emplace_front(to_string(result.error())).c_str();
            prediction = {RUNG_BAD_INPUT, -1, -1, -1, NAN, -1, "unreadable", message};
        }
        if (outputs.probabilities == nullptr) continue;
        const Probabilities p = get_probability_row(probabilities, row);
        float* target = outputs.probabilities + (first + row) * p.size();
        result ? std::copy(p.begin(), p.end(), target) : std::fill_n(target, p.size(), NAN);
    }
}

}  // namespace rung::capi
