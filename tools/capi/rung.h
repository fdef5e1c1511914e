/* librung: predictions from a trained rung model, in C99.
 *
 * Load a model once. Create one context per thread, and predict with it. Functions that can
 * fail return a status, and rung_last_error() then returns the message. The library never prints,
 * exits or handles a signal, and it preserves the floating-point environment and OpenMP settings.
 * Strings are UTF-8.
 */
#ifndef RUNG_H
#define RUNG_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#ifdef __GNUC__
#pragma GCC visibility push(default)
#endif

typedef enum rung_status {
    RUNG_OK = 0,
    RUNG_BAD_ARGUMENT = 1, /* a null pointer, an invalid size, or the wrong input type */
    RUNG_BAD_MODEL = 2,    /* the model is missing, corrupt, or of a newer format version */
    RUNG_BAD_INPUT = 3,    /* an image or a row is unreadable; the other results are valid */
    RUNG_NO_MEMORY = 4,
    RUNG_INTERNAL_ERROR = 5
} rung_status;

const char* rung_version(void);

/* The error message of the last failed call on this thread. Never null. */
const char* rung_last_error(void);

/* ---- Models. A model is thread-safe. ---- */

typedef struct rung_model rung_model;

/* In both fields, 0 means 1. A null options pointer means 1 for both. */
typedef struct rung_options {
    /* The thread count of each prediction, including the calling thread. At most 256. */
    int32_t threads;
    /* The batch size. At most 4096. A call may pass any number of inputs; the last batch is
     * padded, so it takes as long as a full one. */
    int32_t batch;
} rung_options;

/* `path` is a model file or a run directory. Neither the file nor the bytes are needed once the
 * call returns. On failure, *model is null. */
rung_status rung_model_load(const char* path, const rung_options* options, rung_model** model);
rung_status rung_model_load_memory(const void* bytes, size_t size, const rung_options* options,
                                   rung_model** model);
/* Accepts null. The model's existing contexts remain valid. */
void rung_model_free(rung_model* model);

/* For a null model or an index out of range, these return 0 or null. Names are valid until the
 * model is freed. Class indices start at 0, in ascending order. */
int32_t rung_class_count(const rung_model* model);
const char* rung_class_name(const rung_model* model, int32_t index);

/* The size to which input images of any size are resized. 0 for a table model. */
int32_t rung_image_width(const rung_model* model);
int32_t rung_image_height(const rung_model* model);

/* The required columns. 0 for an image model. */
int32_t rung_column_count(const rung_model* model);
const char* rung_column_name(const rung_model* model, int32_t column);
/* A column's categories in the training data. 0 for a numeric column. */
int32_t rung_category_count(const rung_model* model, int32_t column);
const char* rung_category_name(const rung_model* model, int32_t column, int32_t index);

/* ---- Contexts. A context is not thread-safe. Contexts share their model's weights. ---- */

typedef struct rung_context rung_context;

/* On failure, *context is null. */
rung_status rung_context_create(const rung_model* model, rung_context** context);
/* Accepts null. */
void rung_context_free(rung_context* context);

/* ---- Prediction ---- */

/* One row of the output of `rung predict`. */
typedef struct rung_prediction {
    /* Unless this is RUNG_OK, class indices are -1, and `expected` and probabilities are NaN. */
    rung_status status;
    int32_t grade;     /* the predicted class index */
    int32_t low, high; /* the inclusive bounds of the prediction interval */
    float expected;    /* the expected value of the class index */
    int32_t decision;  /* the class of minimum expected cost; `grade` if the model has no costs */
    /* The reason for manual review: "", "wide_interval", "unfamiliar" or "unreadable". */
    const char* refer;
    /* The error message of an unreadable input, or "". Valid until the context's next call. */
    const char* error;
} rung_prediction;

/* The bytes of a JPEG, PNG or BMP file. */
typedef struct rung_bytes {
    const void* data;
    size_t size;
} rung_bytes;

/* The channel order in memory. X is ignored, even if it is an alpha channel. */
enum { RUNG_GREY = 1, RUNG_RGB, RUNG_BGR, RUNG_RGBX, RUNG_BGRX };

/* An image in display orientation, top row first. */
typedef struct rung_pixels {
    const void* data;
    size_t size; /* the byte count of `data` */
    int32_t width, height;
    size_t stride;    /* the row stride in bytes, or 0 if rows have no padding */
    int32_t channels; /* RUNG_GREY, RUNG_RGB, ... */
    int32_t bits;     /* per channel: 8, or 16 in native byte order */
} rung_pixels;

/* These three functions write `count` elements of `predictions`. `probabilities` receives
 * rung_class_count() values per input, and `capacity` is its size in floats. Pass null and 0 to
 * omit the probabilities.
 *
 * An unreadable input affects only its own prediction, and makes the result RUNG_BAD_INPUT. After
 * any other failure, no output is valid. */

rung_status rung_predict_encoded(rung_context* context, const rung_bytes* files, size_t count,
                                 rung_prediction* predictions, float* probabilities,
                                 size_t capacity);

/* Does not allocate after the first call, unless an image needs more working memory than any
 * previous one. */
rung_status rung_predict_pixels(rung_context* context, const rung_pixels* images, size_t count,
                                rung_prediction* predictions, float* probabilities,
                                size_t capacity);

/* `cells` has `count` rows of `columns` strings, formatted as in a CSV file with a decimal point. A
 * null cell is a missing value. `names` may be in any order, and may include columns that the model
 * does not use. */
rung_status rung_predict_rows(rung_context* context, const char* const* names, size_t columns,
                              const char* const* cells, size_t count, rung_prediction* predictions,
                              float* probabilities, size_t capacity);

#ifdef __GNUC__
#pragma GCC visibility pop
#endif
#ifdef __cplusplus
}
#endif
#endif
