// The boundary of librung. Each call runs in the default floating-point environment, restores the
// caller's, and converts exceptions to statuses.
#include "tools/capi/rung.h"

#include <cfenv>
#include <cstdio>

#include "tools/capi/context.h"

using namespace rung;
using namespace rung::capi;

struct rung_model {
    std::shared_ptr<const CompiledModel> compiled;
};

struct rung_context : Context {
    using Context::Context;
};

namespace {

// A fixed array, so that reporting an out-of-memory error does not allocate.
thread_local char last_error[1024];

rung_status set_last_error(rung_status status, const char* message) {
    std::snprintf(last_error, sizeof last_error, "%s", message);
    return status;
}

rung_status to_status(ErrorCode code) {
    switch (code) {
        case ErrorCode::invalid_argument: return RUNG_BAD_ARGUMENT;
        case ErrorCode::invalid_config:
        case ErrorCode::invalid_model:
        case ErrorCode::unsupported: return RUNG_BAD_MODEL;
        case ErrorCode::invalid_data: return RUNG_BAD_INPUT;
        case ErrorCode::out_of_memory: return RUNG_NO_MEMORY;
        default: return RUNG_INTERNAL_ERROR;
    }
}

rung_status catch_exceptions(FunctionRef<> function) noexcept {
    try {
        function();
        return RUNG_OK;
    } catch (const Error& error) {
        return set_last_error(to_status(error.get_code()), error.what());
    } catch (const std::bad_alloc&) {
        return set_last_error(RUNG_NO_MEMORY, "out of memory");
    } catch (const std::exception& error) {
        return set_last_error(RUNG_INTERNAL_ERROR, error.what());
    }
}

// The caller may trap on overflow, use another rounding mode, or test the exception flags.
rung_status call_with_status(FunctionRef<> function) noexcept {
    std::fenv_t caller_environment{};
    std::fegetenv(&caller_environment);
    std::fesetenv(FE_DFL_ENV);
    const rung_status status = catch_exceptions(function);
    std::fesetenv(&caller_environment);
    return status;
}

void reset_handle(auto** handle, const char* name) {
    check_not_null(handle, name);
    *handle = nullptr;
}

rung_model* compile_model(const rung_options* options, const auto& read_model) {
    return new rung_model{
        std::make_shared<CompiledModel>(call_with_error_code(ErrorCode::invalid_model, read_model),
                                        options != nullptr ? *options : rung_options{})};
}

// A larger count is most likely a negative number or a pointer passed as the count.
template <class Item>
std::span<const Item> make_checked_span(const Item* array, std::size_t count, const char* name) {
    if (count > 0) check_not_null(array, name);
    if (count <= INT32_MAX) return {array, count};
    throw make_argument_error("the count of {} must be at most {}, got {}", name, INT32_MAX, count);
}

rung_status run_prediction(rung_context* context, const rung_prediction* predictions,
                           std::size_t count, FunctionRef<> predict_inputs) {
    return call_with_status([&] {
        check_not_null(context, "context");
        predict_inputs();
        for (std::size_t i = 0; i < count; ++i) {
            if (predictions[i].status == RUNG_OK) continue;
            throw make_data_error("input {}: {}", i, predictions[i].error);
        }
    });
}

// A null model has no classes and no inputs.
const Preprocessing& get_preprocessing(const rung_model* model) {
    static const Preprocessing empty;
    return model != nullptr ? model->compiled->model.preprocessing : empty;
}

const char* find_string(const std::vector<std::string>& strings, std::int32_t index) {
    return index >= 0 && index < std::ssize(strings) ? strings[index].c_str() : nullptr;
}

const FeatureColumn* find_column(const rung_model* model, std::int32_t index) {
    const auto& columns = get_preprocessing(model).get_column_transformer().columns;
    return index >= 0 && index < std::ssize(columns) ? &columns[index] : nullptr;
}

ImageSize get_stored_size(const rung_model* model) {
    const ImageTransform* transform = get_preprocessing(model).find_image_transform();
    return transform != nullptr ? transform->stored_size : ImageSize{0, 0};
}

}  // namespace

const char* rung_version(void) { return RUNG_VERSION; }

const char* rung_last_error(void) { return last_error; }

rung_status rung_model_load(const char* path, const rung_options* options, rung_model** model) {
    return call_with_status([&] {
        reset_handle(model, "model");
        check_not_null(path, "path");
        *model = compile_model(options, [&] { return load_model(path); });
    });
}

rung_status rung_model_load_memory(const void* bytes, size_t size, const rung_options* options,
                                   rung_model** model) {
    return call_with_status([&] {
        reset_handle(model, "model");
        check_not_null(bytes, "bytes");
        if (size > PTRDIFF_MAX)
            throw make_argument_error("size must be at most PTRDIFF_MAX, got {}", size);
        // A non-owning buffer, which is only read.
        const Buffer buffer(Buffer(), static_cast<std::byte*>(const_cast<void*>(bytes)));
        const Tensor file({DType::u8, {static_cast<Index>(size)}}, buffer);
        *model = compile_model(options, [&] { return load_model(file, "the model in memory"); });
    });
}

void rung_model_free(rung_model* model) { delete model; }

int32_t rung_class_count(const rung_model* model) {
    return get_preprocessing(model).label_encoder.get_class_count();
}

const char* rung_class_name(const rung_model* model, int32_t index) {
    return find_string(get_preprocessing(model).label_encoder.classes, index);
}

int32_t rung_image_width(const rung_model* model) { return int32_t(get_stored_size(model).width); }

int32_t rung_image_height(const rung_model* model) {
    return int32_t(get_stored_size(model).height);
}

int32_t rung_column_count(const rung_model* model) {
    return static_cast<int32_t>(get_preprocessing(model).get_column_transformer().columns.size());
}

const char* rung_column_name(const rung_model* model, int32_t column) {
    const FeatureColumn* match = find_column(model, column);
    return match != nullptr ? match->name.c_str() : nullptr;
}

int32_t rung_category_count(const rung_model* model, int32_t column) {
    const FeatureColumn* match = find_column(model, column);
    return match != nullptr ? static_cast<int32_t>(match->categories.size()) : 0;
}

const char* rung_category_name(const rung_model* model, int32_t column, int32_t index) {
    const FeatureColumn* match = find_column(model, column);
    return match != nullptr ? find_string(match->categories, index) : nullptr;
}

rung_status rung_context_create(const rung_model* model, rung_context** context) {
    return call_with_status([&] {
        reset_handle(context, "context");
        check_not_null(model, "model");
        *context = new rung_context(model->compiled);
    });
}

void rung_context_free(rung_context* context) { delete context; }

rung_status rung_predict_encoded(rung_context* context, const rung_bytes* files, size_t count,
                                 rung_prediction* predictions, float* probabilities,
                                 size_t capacity) {
    return run_prediction(context, predictions, count, [&] {
        context->predict_encoded(make_checked_span(files, count, "files"),
                                 {predictions, probabilities, capacity});
    });
}

rung_status rung_predict_pixels(rung_context* context, const rung_pixels* images, size_t count,
                                rung_prediction* predictions, float* probabilities,
                                size_t capacity) {
    return run_prediction(context, predictions, count, [&] {
        context->predict_pixels(make_checked_span(images, count, "images"),
                                {predictions, probabilities, capacity});
    });
}

rung_status rung_predict_rows(rung_context* context, const char* const* names, size_t columns,
                              const char* const* cells, size_t count, rung_prediction* predictions,
                              float* probabilities, size_t capacity) {
    return run_prediction(context, predictions, count, [&] {
        const Index row_count = std::ssize(make_checked_span(cells, count, "cells"));
        context->predict_rows(make_checked_span(names, columns, "names"), cells, row_count,
                              {predictions, probabilities, capacity});
    });
}
