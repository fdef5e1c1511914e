// grade_row MODEL COLUMN VALUE [COLUMN VALUE ...]
// Grades one row of a table, with the C API's handles in the care of unique_ptr.
#include <rung.h>

#include <iostream>
#include <memory>
#include <stdexcept>
#include <vector>

namespace {

using Model = std::unique_ptr<rung_model, decltype(&rung_model_free)>;
using Context = std::unique_ptr<rung_context, decltype(&rung_context_free)>;

void check(rung_status status) {
    if (status != RUNG_OK) throw std::runtime_error(rung_last_error());
}

Model load(const char* path) {
    rung_model* model = nullptr;
    check(rung_model_load(path, nullptr, &model));
    return {model, rung_model_free};
}

Context context_for(const Model& model) {
    rung_context* context = nullptr;
    check(rung_context_create(model.get(), &context));
    return {context, rung_context_free};
}

}  // namespace

int main(int argc, char** argv) try {
    if (argc < 4 || argc % 2 != 0)
        throw std::runtime_error("usage: grade_row MODEL COLUMN VALUE...");
    std::vector<const char*> names, cells;
    for (int i = 2; i < argc; ++i) (i % 2 == 0 ? names : cells).push_back(argv[i]);

    const Model model = load(argv[1]);
    const Context context = context_for(model);
    rung_prediction prediction;
    std::vector<float> p(rung_class_count(model.get()));
    check(rung_predict_rows(context.get(), names.data(), names.size(), cells.data(), 1, &prediction,
                            p.data(), p.size()));
    std::cout << rung_class_name(model.get(), prediction.grade) << ' ' << p[prediction.grade]
              << '\n';
    return 0;
} catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 2;
}
