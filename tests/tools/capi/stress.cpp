// capi_stress MODEL ROUNDS, for an image model; most useful under a sanitizer.
// Eight threads predict concurrently and must match a single thread. Then it repeats load, predict
// and free ROUNDS times.
#include <rung.h>
#include <sys/resource.h>

#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

namespace {

constexpr int thread_count = 8;
constexpr int image_count = 20;

void check_condition(bool condition, const char* message) {
    if (condition) return;
    std::fprintf(stderr, "%s\n", message);
    std::_Exit(1);
}

void check_status(rung_status status) { check_condition(status == RUNG_OK, rung_last_error()); }

// Returns the probabilities of images of different sizes and contents, using a new context.
std::vector<float> predict_images(const rung_model* model, int first, int count) {
    rung_context* context = nullptr;
    check_status(rung_context_create(model, &context));
    const std::size_t classes = rung_class_count(model);
    std::vector<float> probabilities(image_count * classes);
    for (int step = 0; step < count; ++step) {
        const int image = (first + step) % image_count;
        const int side = 16 + image;
        std::vector<unsigned char> gray(static_cast<std::size_t>(side) * side);
        for (std::size_t i = 0; i < gray.size(); ++i) gray[i] = 10 * image + i % 50;
        rung_pixels pixels = {gray.data(), gray.size(), side, side, 0, RUNG_GREY, 8};
        rung_prediction prediction;
        check_status(rung_predict_pixels(context, &pixels, 1, &prediction,
                                         &probabilities[image * classes], classes));
        pixels.size = 1;
        check_condition(
            rung_predict_pixels(context, &pixels, 1, &prediction, nullptr, 0) == RUNG_BAD_ARGUMENT,
            "size 1 did not return RUNG_BAD_ARGUMENT");
    }
    rung_context_free(context);
    return probabilities;
}

long get_peak_memory_kib() {
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
}

}  // namespace

int main(int argc, char** argv) {
    check_condition(argc == 3, "usage: capi_stress MODEL ROUNDS");
    rung_model* model = nullptr;
    check_status(rung_model_load(argv[1], nullptr, &model));
    std::vector<std::vector<float>> results(thread_count);
    std::vector<std::thread> workers(thread_count);
    for (int i = 0; i < thread_count; ++i)
        workers[i] =
            std::thread([&, i] { results[i] = predict_images(model, i, 2 * image_count); });
    for (std::thread& thread : workers) thread.join();
    const std::vector<float> expected = predict_images(model, 0, image_count);
    for (const auto& result : results)
        check_condition(result == expected, "concurrent and serial results differ");
    rung_model_free(model);

    const int rounds = std::atoi(argv[2]);
    // A leak checker would miss mapped files, and memory that is still reachable.
    long baseline_kib = 0;
    for (int round = 0; round < rounds; ++round) {
        check_status(rung_model_load(argv[1], nullptr, &model));
        check_condition(predict_images(model, 0, 1)[0] == expected[0],
                        "the prediction changed after reloading the model");
        rung_model_free(model);
        if (round == rounds / 10) baseline_kib = get_peak_memory_kib();
    }
    std::printf("%d threads agree\n", thread_count);
    std::printf("the last 90%% of %d rounds raised peak memory by %ld KiB\n", rounds,
                get_peak_memory_kib() - baseline_kib);
}
