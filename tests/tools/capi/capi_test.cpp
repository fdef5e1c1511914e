// Compares librung with `rung predict`, and checks that it preserves the calling process's state.
#include <doctest/doctest.h>
#include <rung.h>
#include <stb/stb_image_write.h>

#include <cfenv>
#include <nlohmann/json.hpp>

#include "engine/core/format.h"
#include "engine/core/random.h"
#include "tests/tools/capi/allocations.h"
#include "tests/tools/harness/harness.h"
#include "tools/inference/model_file.h"

#ifdef _OPENMP
#include <omp.h>
#endif

namespace rung::testing {
namespace {

using Json = nlohmann::json;

// Trains the shared runs "table" and "photos" on first use.
const Workspace& get_workspace() {
    static const Workspace workspace;
    if (!workspace.has_file("photos")) {
        workspace.write_table_dataset();
        workspace.write_image_dataset();
        workspace.run_expecting_success({"train", "table.json", "--out", "table"});
        workspace.run_expecting_success(
            {"train", "images.json", "data.augment.crop=0.8", "--out", "photos"});
    }
    return workspace;
}

struct Session {
    rung_model* model = nullptr;
    rung_context* context = nullptr;
    std::vector<rung_prediction> predictions = std::vector<rung_prediction>(8);
    std::vector<float> probs = std::vector<float>(32);

    explicit Session(const std::string& run, rung_options options = {}) {
        REQUIRE(rung_model_load((get_workspace() / run).c_str(), &options, &model) == RUNG_OK);
        REQUIRE(rung_context_create(model, &context) == RUNG_OK);
    }
    ~Session() {
        rung_model_free(model);
        rung_context_free(context);
    }

    rung_status predict_pixels(const rung_pixels& pixels) {
        return rung_predict_pixels(context, &pixels, 1, predictions.data(), probs.data(),
                                   probs.size());
    }

    rung_status predict_files(const StringList& files) {
        StringList contents;
        for (const std::string& file : files) contents.push_back(get_workspace().read_file(file));
        std::vector<rung_bytes> bytes;
        for (const std::string& content : contents)
            bytes.push_back({content.data(), content.size()});
        return rung_predict_encoded(context, bytes.data(), bytes.size(), predictions.data(),
                                    probs.data(), probs.size());
    }

    rung_status predict_rows(const std::vector<const char*>& names,
                             const std::vector<const char*>& cells) {
        return rung_predict_rows(context, names.data(), names.size(), cells.data(),
                                 cells.size() / names.size(), predictions.data(), probs.data(),
                                 probs.size());
    }

    void check_against_cli(const std::string& run, StringList inputs) const {
        inputs.insert(inputs.begin(), {"predict", run, "--json"});
        const Json rows = Json::parse(get_workspace().run_rung(inputs).stdout_text)["predictions"];
        REQUIRE_FALSE(rows.empty());
        const int classes = rung_class_count(model);
        for (std::size_t i = 0; i < rows.size(); ++i) {
            const Json& row = rows[i];
            const rung_prediction& actual = predictions.at(i);
            INFO(row.dump());
            CHECK((row.at("refer").is_null() ? "" : row.at("refer")) == actual.refer);
            REQUIRE((actual.status == RUNG_OK) == row.at("error").is_null());
            if (actual.status != RUNG_OK) {
                CHECK(row.at("error").get<std::string>().ends_with(actual.error));
                CHECK((*actual.error != 0 && actual.grade == -1 && std::isnan(probs[i * classes])));
                continue;
            }
            CHECK(row.at("grade") == rung_class_name(model, actual.grade));
            CHECK(row.value("decision", row.at("grade")) ==
                  rung_class_name(model, actual.decision));
            CHECK(row.at("low") == rung_class_name(model, actual.low));
            CHECK(row.at("high") == rung_class_name(model, actual.high));
            CHECK(std::abs(row.at("expected").get<float>() - actual.expected) < 1e-4);
            for (int k = 0; k < classes; ++k) {
                const float expected = row.at(std::string("p_") + rung_class_name(model, k));
                CHECK(std::abs(expected - probs[i * classes + k]) < 1e-4);
            }
        }
    }
};

std::vector<std::uint8_t> make_random_bytes(std::size_t count) {
    Random random(count);
    std::vector<std::uint8_t> bytes(count);
    for (std::uint8_t& byte : bytes) byte = random.next_index(256);
    return bytes;
}

rung_pixels make_pixels(const std::vector<std::uint8_t>& bytes, int width, int height, int channels,
                        int bits = 8, std::size_t stride = 0) {
    return {bytes.data(), bytes.size(), width, height, stride, channels, bits};
}

rung_status load_model_bytes(const std::string& bytes) {
    rung_model* model = nullptr;
    const rung_status status = rung_model_load_memory(bytes.data(), bytes.size(), nullptr, &model);
    CHECK((model != nullptr) == (status == RUNG_OK));
    rung_model_free(model);
    return status;
}

std::string get_command_output(const StringList& command) {
    const ProcessResult result = Process(command, get_workspace().get_path()).wait_for_exit();
    REQUIRE_MESSAGE(result.exit_status == 0, result.stderr_text);
    return result.stdout_text;
}

const StringList photos = {"images/0/picture0.png", "images/1/picture1.png",
                           "images/2/picture2.png"};

}  // namespace

TEST_CASE("a model reports its classes and inputs") {
    const Session table("table"), images("photos");
    CHECK(rung_class_count(table.model) == 4);
    CHECK(rung_class_name(table.model, 3) == std::string("4"));
    CHECK(rung_column_count(table.model) == 3);
    CHECK(rung_column_name(table.model, 0) == std::string("colour"));
    CHECK(rung_category_count(table.model, 2) == 0);
    CHECK(rung_category_name(table.model, 0, 1) == std::string("red"));
    CHECK(rung_image_width(table.model) == 0);
    CHECK(rung_column_count(images.model) == 0);
    const Preprocessing expected = load_model(get_workspace() / "photos").preprocessing;
    CHECK(rung_image_height(images.model) == expected.find_image_transform()->stored_size.height);
}

TEST_CASE("rows match the CLI at any batch size, and an invalid row affects no other") {
    get_workspace().write_file(
        "new.csv", "x,y,colour\n0.1,0.2,RED\n0.5,,blue\nwide,1,red\n0.9,0.8,green\n900,1,red\n");
    for (const int batch : {1, 2, 8}) {
        Session session("table", {.threads = 2, .batch = batch});
        CHECK(session.predict_rows({"Colour", "extra", "y", "x"},
                                   {"RED", "",    "0.2", "0.1", "blue", "",      nullptr,
                                    "0.5", "red", "",    "1",   "wide", "green", "",
                                    "0.8", "0.9", "red", "",    "1",    "900"}) == RUNG_BAD_INPUT);
        CHECK(contains(rung_last_error(), "input 2: 'wide'"));
        session.check_against_cli("table", {"new.csv"});
    }
}

TEST_CASE("encoded images match the CLI") {
    get_workspace().write_file("truncated.png",
                               get_workspace().read_file(photos[0]).substr(0, 100));
    const StringList files = {photos[0], "truncated.png", photos[1], photos[2]};
    for (const int batch : {1, 3}) {
        Session session("photos", {.threads = 2, .batch = batch});
        CHECK(session.predict_files(files) == RUNG_BAD_INPUT);
        session.check_against_cli("photos", files);
    }
}

TEST_CASE("ensembles, flips, intervals, decisions and referrals match the CLI") {
    const Workspace& workspace = get_workspace();
    workspace.run_expecting_success(
        {"train", "images.json", "ensemble.members=2", "model.flips=both", "--out", "ensemble"});
    Session images("ensemble", {.batch = 2});
    REQUIRE(images.predict_files(photos) == RUNG_OK);
    images.check_against_cli("ensemble", photos);

    // The high cost of missing the top class raises the decision above the grade.
    workspace.run_expecting_success(
        {"train", "table.json", "ensemble.members=2", "intervals.coverage=0.8",
         "decisions.widest=1", "decisions.costs=[[0,1,1,1],[1,0,1,1],[1,1,0,1],[900,900,900,0]]",
         "--out", "costly"});
    workspace.write_file("cases.csv", "x,y,colour\n0.02,0.02,red\n0.5,0.5,red\n90,-90,red\n");
    Session table("costly");
    REQUIRE(table.predict_rows({"x", "y", "colour"}, {"0.02", "0.02", "red", "0.5", "0.5", "red",
                                                      "90", "-90", "red"}) == RUNG_OK);
    table.check_against_cli("costly", {"cases.csv"});
    const rung_prediction& uncertain = table.predictions[1];
    CHECK(uncertain.low < uncertain.high);
    CHECK(uncertain.high - uncertain.low < 3);
    CHECK(uncertain.decision > uncertain.grade);
    CHECK(uncertain.refer == std::string("wide_interval"));
    CHECK(table.predictions[2].refer == std::string("unfamiliar"));
}

TEST_CASE("pixels in any layout match the encoded file") {
    constexpr int width = 170, height = 31;
    for (const int layout : {RUNG_GREY, RUNG_RGB, RUNG_BGR, RUNG_RGBX, RUNG_BGRX}) {
        const int color_count = layout == RUNG_GREY ? 1 : 3;
        const int step = layout >= RUNG_RGBX ? 4 : color_count;
        const bool is_bgr = layout == RUNG_BGR || layout == RUNG_BGRX;
        // The channels differ in scale, so that a channel swap is detected.
        auto reference = make_random_bytes(std::size_t{width} * height * color_count);
        for (std::size_t i = 0; i < reference.size(); ++i)
            reference[i] /= 1 + 2 * (i % color_count);
        REQUIRE(stbi_write_png((get_workspace() / "raw.png").c_str(), width, height, color_count,
                               reference.data(), 0));
        Session session("photos");
        REQUIRE(session.predict_files({"raw.png"}) == RUNG_OK);
        const std::vector<float> from_file = session.probs;
        for (const int bytes : {1, 2}) {
            const std::size_t stride = width * step * bytes + 3;
            std::vector<std::uint8_t> buffer = make_random_bytes(stride * height);
            for (int i = 0; i < std::ssize(reference); ++i) {
                const int x = i / color_count % width, y = i / color_count / width;
                const int channel = is_bgr ? 2 - i % color_count : i % color_count;
                // Repeating a byte gives the same brightness in 16 bits.
                std::fill_n(&buffer[y * stride + (x * step + channel) * bytes], bytes,
                            reference[i]);
            }
            REQUIRE(session.predict_pixels(
                        make_pixels(buffer, width, height, layout, 8 * bytes, stride)) == RUNG_OK);
            // 16-bit pixels keep the fractions that resizing rounds off in 8 bits.
            for (int k = 0; k < 3; ++k)
                CHECK(std::abs(session.probs[k] - from_file[k]) <= (bytes - 1) * 1e-3);
        }
    }
}

TEST_CASE("prediction from pixels allocates nothing after the first call") {
    get_workspace().run_expecting_success({"train", "images.json", "data.size=96", "model.width=16",
                                           "train.epochs=1", "ensemble.members=2",
                                           "model.flips=horizontal", "data.fundus=true",
                                           "data.region=[0.1,0.1,0.9,0.9]", "--out", "fundus"});
    const std::vector<std::uint8_t> bytes = make_random_bytes(std::size_t{800} * 800 * 4);
    for (const std::string run : {"photos", "fundus"}) {
        for (const rung_options options : {rung_options{1, 1}, rung_options{2, 2}}) {
            const long initial_count = get_allocation_count();
            Session session(run, options);
            if (get_allocation_count() == initial_count)
                skip_test_program("allocation counting is unavailable");
            rung_pixels pixels = make_pixels(bytes, 800, 790, RUNG_BGRX);
            REQUIRE(session.predict_pixels(pixels) == RUNG_OK);
            const long before = get_allocation_count();
            int failures = session.predict_pixels(pixels);
            pixels.height = 780;
            failures += session.predict_pixels(pixels);
            const long allocations = get_allocation_count() - before;
            CHECK_MESSAGE(allocations == 0, run, " on ", options.threads, " threads");
            CHECK(failures == 0);
        }
    }
}

TEST_CASE("the caller's floating-point and OpenMP settings are preserved and have no effect") {
    Session reference("photos");
    const std::vector<std::uint8_t> bytes = make_random_bytes(900);
    const rung_pixels pixels = make_pixels(bytes, 30, 30, RUNG_GREY);
    REQUIRE(reference.predict_pixels(pixels) == RUNG_OK);
#ifdef _OPENMP
    omp_set_num_threads(5);
#endif
    std::fenv_t original;
    std::fegetenv(&original);
    std::feclearexcept(FE_ALL_EXCEPT);
    std::fesetround(FE_UPWARD);
#ifdef __GLIBC__
    feenableexcept(FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW | FE_UNDERFLOW);
#endif
    Session modified("photos", {.threads = 2});
    std::feclearexcept(FE_ALL_EXCEPT);
    const rung_status status = modified.predict_pixels(pixels);
    const int flags = std::fetestexcept(FE_ALL_EXCEPT);
    const int rounding = std::fegetround();
    const volatile float tiny = 0x1p-140F, large = 0x1p100F;
    const bool has_denormals = tiny * large != 0;
    std::fesetenv(&original);

    CHECK(status == RUNG_OK);
    CHECK(modified.probs == reference.probs);
    CHECK(flags == 0);
    CHECK(rounding == FE_UPWARD);
    CHECK(has_denormals);
#ifdef _OPENMP
    CHECK(omp_get_max_threads() == 5);
#endif
}

TEST_CASE("a context outlives the model's handle and bytes") {
    Session from_file("photos"), session("photos");
    rung_model_free(session.model);
    rung_context_free(session.context);
    std::string bytes = ' ' + get_workspace().read_file("photos/model.safetensors");  // unaligned
    REQUIRE(rung_model_load_memory(&bytes[1], bytes.size() - 1, nullptr, &session.model) ==
            RUNG_OK);
    std::ranges::fill(bytes, 0);
    REQUIRE(rung_context_create(session.model, &session.context) == RUNG_OK);
    rung_model_free(std::exchange(session.model, nullptr));
    REQUIRE(session.predict_files(photos) == RUNG_OK);
    REQUIRE(from_file.predict_files(photos) == RUNG_OK);
    CHECK(session.probs == from_file.probs);
}

TEST_CASE("null pointers and invalid sizes return RUNG_BAD_ARGUMENT") {
    Session images("photos"), table("table");
    const std::vector<std::uint8_t> bytes = make_random_bytes(300);
    const rung_pixels valid = make_pixels(bytes, 10, 10, RUNG_RGB);
    const rung_bytes null_file = {nullptr, 5};
    const rung_options negative = {-1, 1}, oversized = {1, 1 << 30};
    const std::string path = get_workspace() / "table";
    rung_model* model = images.model;
    rung_context* context = images.context;
    rung_prediction out;
    float probs[3];
    const rung_status statuses[] = {
        rung_model_load(nullptr, nullptr, &model),
        rung_model_load(path.c_str(), nullptr, nullptr),
        rung_model_load(path.c_str(), &negative, &model),
        rung_model_load(path.c_str(), &oversized, &model),
        rung_model_load_memory(nullptr, 9, nullptr, &model),
        rung_model_load_memory(probs, SIZE_MAX, nullptr, &model),
        rung_context_create(nullptr, &context),
        rung_context_create(images.model, nullptr),
        rung_predict_pixels(nullptr, &valid, 1, &out, probs, 3),
        rung_predict_pixels(images.context, nullptr, 1, &out, probs, 3),
        rung_predict_pixels(images.context, &valid, SIZE_MAX, &out, probs, 3),
        rung_predict_pixels(images.context, &valid, 1, nullptr, probs, 3),
        rung_predict_pixels(images.context, &valid, 1, &out, nullptr, 3),
        rung_predict_pixels(images.context, &valid, 1, &out, probs, 2),
        rung_predict_encoded(images.context, &null_file, 1, &out, probs, 3),
        rung_predict_rows(table.context, nullptr, 3, nullptr, 1, &out, nullptr, 0),
        images.predict_pixels({nullptr, 300, 10, 10, 0, RUNG_RGB, 8}),
        images.predict_pixels(make_pixels(bytes, 10, 11, RUNG_RGB)),
        images.predict_pixels(make_pixels(bytes, 0, 10, RUNG_RGB)),
        images.predict_pixels(make_pixels(bytes, 10, -1, RUNG_RGB)),
        images.predict_pixels(make_pixels(bytes, INT32_MAX, INT32_MAX, RUNG_RGB)),
        images.predict_pixels(make_pixels(bytes, 10, 10, 0)),
        images.predict_pixels(make_pixels(bytes, 10, 10, RUNG_GREY, 12)),
        images.predict_pixels(make_pixels(bytes, 10, 10, RUNG_RGB, 8, 29)),
        images.predict_pixels(make_pixels(bytes, 10, 10, RUNG_RGB, 8, SIZE_MAX / 9 + 1)),
        images.predict_rows({"x"}, {"1"}),
        table.predict_pixels(valid),
        table.predict_rows({"x", "y", nullptr}, {"1", "1", "red"}),
        table.predict_rows({"x", "y", "colour", "x"}, {"1", "1", "red", "2"}),
        table.predict_rows({"x", "y"}, {"1", "1"})};
    for (const rung_status& status : statuses)
        CHECK_MESSAGE(status == RUNG_BAD_ARGUMENT, (&status - statuses));
    CHECK(contains(rung_last_error(), "'colour'"));
    CHECK((model == nullptr && context == nullptr));
    CHECK(rung_class_count(nullptr) + rung_column_count(nullptr) + rung_image_width(nullptr) == 0);
    CHECK_FALSE((rung_class_name(nullptr, 0) || rung_class_name(table.model, 4) ||
                 rung_column_name(table.model, -1) || rung_category_name(table.model, 0, 2)));
    CHECK(rung_predict_pixels(images.context, nullptr, 0, nullptr, nullptr, 0) == RUNG_OK);
    CHECK(rung_predict_pixels(images.context, &valid, 1, &out, nullptr, 0) == RUNG_OK);
}

TEST_CASE("corrupt models return RUNG_BAD_MODEL") {
    const std::string bytes = get_workspace().read_file("table/model.safetensors");
    REQUIRE(load_model_bytes(bytes) == RUNG_OK);
    for (std::size_t size = 0; size < bytes.size(); size += 37)
        CHECK(load_model_bytes(bytes.substr(0, size)) == RUNG_BAD_MODEL);
    for (const char* token : {"mlp", "fc1.weight", "normal\\", "classes", "F32", "rung_format"}) {
        std::string corrupted = bytes;
        corrupted.at(bytes.find(token)) = '_';
        CHECK_MESSAGE(load_model_bytes(corrupted) == RUNG_BAD_MODEL, token);
    }
    rung_model* null_model = nullptr;
    CHECK(rung_model_load((get_workspace() / "absent").c_str(), nullptr, &null_model) ==
          RUNG_BAD_MODEL);
    CHECK(contains(rung_last_error(), "absent"));

    const Model model = load_model(get_workspace() / "table");
    model.weights.at("head.mu.bias").values<float>()[0] = NAN;
    save_model(get_workspace() / "nan.safetensors", model);
    CHECK(Session("nan.safetensors").predict_rows({"x", "y", "colour"}, {"1", "1", "red"}) ==
          RUNG_BAD_MODEL);
}

TEST_CASE("eight threads share a model") {
    CHECK(contains(get_command_output({RUNG_STRESS, "photos", "5"}), "agree"));
}

TEST_CASE("the examples print the library's predictions") {
    Session images("photos"), table("table");
    REQUIRE(images.predict_files({photos[1]}) == RUNG_OK);
    const rung_prediction& prediction = images.predictions[0];
    const std::string line = format_text("{} {} {}..{} {:.6f} {:.6f} {:.6f}\n", photos[1],
                                         prediction.grade, prediction.low, prediction.high,
                                         images.probs[0], images.probs[1], images.probs[2]);
    CHECK(get_command_output({RUNG_BUILD_DIR "/grade_images", "photos", photos[1]}) == line);
#ifdef RUNG_PYTHON
    CHECK(get_command_output({RUNG_PYTHON, get_source_path("examples/embed/grade_images.py"),
                              RUNG_LIBRARY, "photos", photos[1]}) == line);
#endif
    REQUIRE(table.predict_rows({"x", "y", "colour"}, {"0.5", "0.6", "red"}) == RUNG_OK);
    const int grade = table.predictions[0].grade;
    CHECK(get_command_output({std::string(RUNG_BUILD_DIR) + "/grade_row", "table", "x", "0.5", "y",
                              "0.6", "colour", "red"}) ==
          format_text("{} {:g}\n", grade + 1, table.probs[grade]));
}

}  // namespace rung::testing
