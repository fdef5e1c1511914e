/* grade_images MODEL IMAGE...
 * Prints each image's name, grade, interval and probabilities. */
#include <rung.h>
#include <stdio.h>
#include <stdlib.h>

/* The file's bytes, for the caller to free, or null. */
static void* read_file(const char* path, size_t* size) {
    FILE* file = fopen(path, "rb");
    if (file == NULL) return NULL;
    const long end = fseek(file, 0, SEEK_END) == 0 ? ftell(file) : -1;
    void* bytes = end > 0 ? malloc((size_t)end) : NULL;
    rewind(file);
    if (bytes != NULL) *size = fread(bytes, 1, (size_t)end, file);
    fclose(file);
    return bytes;
}

static int grade(const rung_model* model, rung_context* context, const char* path) {
    size_t size = 0;
    void* bytes = read_file(path, &size);
    if (bytes == NULL) {
        fprintf(stderr, "%s: cannot read it\n", path);
        return 0;
    }
    const rung_bytes file = {bytes, size};
    const size_t classes = (size_t)rung_class_count(model);
    float p[classes];
    rung_prediction prediction;
    const rung_status status = rung_predict_encoded(context, &file, 1, &prediction, p, classes);
    free(bytes);
    if (status != RUNG_OK) {
        fprintf(stderr, "%s: %s\n", path, rung_last_error());
        return 0;
    }
    printf("%s %s %s..%s", path, rung_class_name(model, prediction.grade),
           rung_class_name(model, prediction.low), rung_class_name(model, prediction.high));
    for (size_t i = 0; i < classes; ++i) printf(" %.6f", p[i]);
    printf("\n");
    return 1;
}

int main(int argc, char** argv) {
    if (argc < 3) {
        fprintf(stderr, "usage: grade_images MODEL IMAGE...\n");
        return 2;
    }
    const rung_options options = {.threads = 2};
    rung_model* model = NULL;
    rung_context* context = NULL;
    int graded = 0;
    if (rung_model_load(argv[1], &options, &model) == RUNG_OK &&
        rung_context_create(model, &context) == RUNG_OK) {
        for (int i = 2; i < argc; ++i) graded += grade(model, context, argv[i]);
    } else {
        fprintf(stderr, "%s\n", rung_last_error());
    }
    rung_context_free(context);
    rung_model_free(model);
    return graded == argc - 2 ? 0 : 2;
}
