// Runs `rung` with an input that exceeds each limit of docs/limits.md, under a 1 GB memory limit.
// Each must exit with status 2 and its message within 2 s of CPU time. Use -s to print the times.
#include <sys/resource.h>
#include <sys/stat.h>

#include <nlohmann/json.hpp>

#include "engine/core/error.h"
#include "engine/core/files.h"
#include "engine/core/platform.h"
#include "tests/data/fixtures/fixtures.h"
#include "tests/tools/harness/harness.h"
#include "tools/inference/model_file.h"
#include "tools/training/stopwatch.h"

namespace rung::testing {
namespace {

namespace fs = std::filesystem;

// The sanitizers reserve terabytes of address space, and are several times slower.
#ifdef RUNG_SANITIZE
constexpr bool has_memory_limit = false;
#else
constexpr bool has_memory_limit = true;
#endif

std::string repeat_text(const std::string& part, Index count) {
    std::string text;
    for (Index i = 0; i < count; ++i) text += part;
    return text;
}

std::string repeat_format(const char* format, int count) {
    std::string text;
    for (int i = 0; i < count; ++i) text += format_dynamic_text(format, i);
    return text;
}

std::string prepend_length(const std::string& header, std::uint64_t length = 0) {
    if (length == 0) length = header.size();
    return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header;
}

// Unlike wall time, CPU time does not depend on the machine's load.
double get_child_cpu_seconds() {
    rusage usage{};
    getrusage(RUSAGE_CHILDREN, &usage);
    const auto to_seconds = [](timeval time) { return time.tv_sec + time.tv_usec / 1e6; };
    return to_seconds(usage.ru_utime) + to_seconds(usage.ru_stime);
}

const fs::path fixtures = get_source_path("tests/fixtures/formats/1");

struct LimitsFixture : Workspace {
    // The limit is on the data segment, since CUDA's libraries alone map most of a gigabyte of
    // code. OpenBLAS reserves a buffer for each core that it finds.
    ProcessResult run_with_memory_limit(const StringList& arguments) const {
        const std::string limit_command = has_memory_limit ? "ulimit -d 1048576 && " : "";
        StringList command = {"sh", "-c",
                              limit_command + R"(OMP_NUM_THREADS=1 exec "$0" "$@" --threads=2)",
                              get_rung_path()};
        command.append_range(arguments);
        return Process(command, get_path()).wait_for_exit();
    }

    // Returns the message.
    std::string check_bounded_failure(const StringList& arguments, const std::string& part) const {
        const Stopwatch stopwatch;
        const double before = get_child_cpu_seconds();
        const ProcessResult result = run_with_memory_limit(arguments);
        const double cpu_seconds = get_child_cpu_seconds() - before;
        INFO(stopwatch.get_elapsed_seconds(), " s of wall time");
        INFO(part, ", in: ", result.stderr_text.substr(0, 1000));
        if (has_memory_limit) CHECK(cpu_seconds < 2);
        CHECK(result.exit_status == 2);
        CHECK(contains(result.stderr_text, part));
        return result.stderr_text;
    }

    void check_data_error(const std::string& data, const std::string& part,
                          StringList overrides = {}) const {
        write_file("job.json", "{}");
        overrides.insert(overrides.begin(), {"train", "job.json", "data.path=" + data});
        check_bounded_failure(overrides, part);
    }

    void check_table_error(const std::string& text, const std::string& part,
                           StringList overrides = {}) const {
        write_file("table.csv", text);
        overrides.emplace_back("data.label=grade");
        check_data_error("table.csv", part, overrides);
    }

    void check_npz_error(const std::string& images, const std::string& part) const {
        write_npz(get_path() / "data.npz", {{"train_images", images}}, true);
        check_data_error("data.npz", part);
    }

    void check_image_error(const std::string& part) const {
        check_bounded_failure({"predict", fixtures / "images.safetensors", "image"}, part);
    }

    // Writes a valid checksum, so that the metadata checks are reached.
    void edit_model(const char* name, const char* key, const nlohmann::json& patch) const {
        TensorFile file = read_safetensors(fixtures / name);
        nlohmann::json json = nlohmann::json::parse(file.metadata.at(key));
        json.merge_patch(patch);
        file.metadata[key] = json.dump();
        write_safetensors(get_path() / "model", file);
    }
};

TEST_CASE_FIXTURE(LimitsFixture, "images exceeding the limits") {
    std::string png = encode_png(make_noise_image(0));
    png[18] = png[22] = '\x70';
    write_file("image", png);
    check_image_error("28680x28680, expected at most 250000000 pixels");
    png[17] = '\1';
    png[22] = '\0';
    write_file("image", png);
    check_image_error("65535 per side");
    fs::resize_file(write_file("image", encode_png(make_noise_image(0))), Index{3} << 30);
    // The memory limit prevents mmap.
    check_image_error(has_memory_limit ? "cannot read the file" : "larger than 2 GB");
    CHECK(contains(run_rung({"predict", fixtures / "images.safetensors", "image"}).stderr_text,
                   "than 2 GB"));
    check_data_error("absent", "in [1, 4096]", {"data.size=4097"});
}

TEST_CASE_FIXTURE(LimitsFixture, "an .npz exceeding the limits") {
    check_npz_error(encode_npy("|u1", "70000, 1000, 1000", ""), "limit of 64 GB");
    check_npz_error(encode_npy("|u1", "60000, 1000, 1000", ""), "truncated");
    check_npz_error(encode_npy("|u1", "1, 20000, 20000", ""), "limit of 250000000 pixels");
    check_npz_error(encode_npy("|u1", "10000001, 1, 1", std::string(10'000'001, 0)),
                    "expected at most 10000000");
    check_npz_error(std::string("\x93NUMPY\2\0\xff\xff\xff\x7f", 12), "limit of 64 KB");
}

TEST_CASE_FIXTURE(LimitsFixture, "tables exceeding the limits") {
    check_table_error("grade" + repeat_format(",c{}", 100'000) + "\n1" + repeat_text(",1", 100'000),
                      "100000");
    check_table_error("grade,x\n1,2\n2," + std::string((1 << 20) + 1, 'a'), "1048576");
    check_table_error("grade" + repeat_format(",c{}", 17) + "\n1" +
                          repeat_text(',' + std::string(1'000'000, 'a'), 17),
                      "16777216");
    check_table_error("x,grade\n" + repeat_format("k{0},1\nk{0},2\n", 2000),
                      "more than 1000 categories", {"data.categorical=x", "data.group=null"});
    check_table_error("x,grade\n1,2\n\"" + std::string(16 << 20, '\n'), "table.csv:3");
    check_table_error("x,grade\n" + repeat_format("1.5,{}\n", 20'000), "1000 or more other values",
                      {"data.classes=[0,1,2]"});
    if (has_memory_limit) {
        std::string wide = "x,kind,grade\n";
        for (int i = 0; i < 300'000; ++i)
            wide += format_text("{},k{},{}\n", i % 7, i % 1000, i % 3);
        check_table_error(wide, "the widest is 'kind'", {"data.categorical=[kind]"});
    }
    check_table_error("x,grade\n" + repeat_format("1.5,{}\n", 257), "257 values");
    check_table_error("x,grade\n" + repeat_format("1.5,{}.5\n", 51), "51 values");
    check_table_error("x,grade\n1.5,1\n2.5,2\n", "2 to 1000",
                      {"data.classes=[" + repeat_format("{},", 1000) + "1000]"});
}

TEST_CASE_FIXTURE(LimitsFixture, "configs exceeding the limits") {
    const auto check_config_error = [&](const std::string& text, const std::string& part) {
        check_bounded_failure({"train", write_file("job.json", text)}, part);
    };
    check_config_error(std::string(10'000'000, '['), "depth exceeds the limit of 32");
    check_config_error('[' + repeat_text(repeat_text("{},", 1000), 4001),
                       "limit of 4000000 values");
    check_config_error('{' + repeat_format(R"("k{}": 0,)", 100'000), "limit of 1000 keys");
    fs::resize_file(get_path() / "job.json", Index{5} << 30);
    check_bounded_failure({"train", "job.json"}, "limit of 100 MB");

    write_table_dataset();
    check_bounded_failure({"train", "table.json", "model.hidden=[" + repeat_text("1,", 100) + "1]"},
                          "[0, 100]");
    check_bounded_failure({"train", "table.json", "model.hidden=16385"}, "[1, 16384]");
    check_bounded_failure({"train", "table.json", "model.width=513"}, "[1, 512]");
    check_bounded_failure({"train", "table.json", "ensemble.members=101"}, "[1, 100]");
}

TEST_CASE_FIXTURE(LimitsFixture, "patterns exceeding the limits") {
    write_file("images/" + repeat_text(std::string(200, 'a') + '/', 15) + "1.png",
               encode_png(make_noise_image(0)));
    const auto check_pattern_error = [&](const std::string& pattern, const std::string& part) {
        check_data_error("images", part, {"data.label.pattern=" + pattern});
    };
    check_pattern_error(std::string(501, 'a'), "at most 500");
    check_pattern_error("(a+)+[0-9]", "backtracking limit");
    check_pattern_error("(.*)*(.*)*[xy]", "backtracking limit");
    check_pattern_error("((a{1000}){1000}){1000}", "invalid regular expression");
    // Deep enough to overflow the stack of a matcher that recurses.
    check_pattern_error(std::string(200, '(') + '.' + std::string(200, ')') + "*x$|[yz]",
                        "backtracking limit");

    edit_model("images.safetensors", "preprocessing",
               {{"layout", {{"label", {{"pattern", "(a+)+[0-9]"}}}}}});
    check_bounded_failure({"predict", "model", "images"}, "backtracking limit");
}

TEST_CASE_FIXTURE(LimitsFixture, "model files exceeding the limits") {
    const auto check_model_error = [&](const std::string& part) {
        check_bounded_failure({"predict", "model", fixtures / "leaf.png"}, part);
    };
    fs::resize_file(write_file("model", prepend_length("{", 100'000'001)), 200'000'000);
    check_model_error("limit of 100 MB");
    write_file("model", prepend_length(R"({"a":)" + std::string(10'000'000, '[')));
    check_model_error("depth exceeds the limit of 32");
    write_file("model", prepend_length('{' + repeat_format(R"("{}":0,)", 200'001)));
    check_model_error("limit of 200000 keys");
    const char* tensor_format =
        R"("{}":{{"dtype":"F16","shape":[500000],"data_offsets":[0,1000000]}},)";
    write_file("model",
               prepend_length('{' + repeat_format(tensor_format, 1000) + R"("__metadata__":{}})") +
                   std::string(1'000'000, 0));
    check_model_error("overlap");

    TensorFile file = read_safetensors(fixtures / "images.safetensors");
    file.metadata["architecture"] = std::string(1'000'000, '[');
    write_safetensors(get_path() / "model", file);
    check_model_error("depth exceeds the limit of 32");
    for (const nlohmann::json& width : nlohmann::json{513, Index{1} << 62, 1e300, 2.5, -1}) {
        edit_model("images.safetensors", "architecture", {{"width", width}});
        check_model_error("width must be an integer in [0, 512]");
    }
    // Within the limit, but the file has no such weights.
    edit_model("images.safetensors", "architecture", {{"width", 512}});
    check_model_error("conv1.weight");
    edit_model("images.safetensors", "preprocessing",
               {{"image", {{"stored", {{"width", 16384}, {"height", 16384}}}}}});
    check_model_error("image.stored 1 to 4 times");
}

TEST_CASE("a flipped bit anywhere in a model file is an error") {
    const Tensor bytes = map_file(fixtures / "table.safetensors");
    const std::span<std::uint8_t> file = bytes.values<std::uint8_t>();
    for (std::size_t i = 0; i < file.size(); i += 7) {
        file[i] ^= 1 << i % 8;
        check_user_error([&] { load_model(bytes, "model"); }, {});
        file[i] ^= 1 << i % 8;
    }
    CHECK_NOTHROW(load_model(bytes, "model"));
}

TEST_CASE_FIXTURE(LimitsFixture, "directory traversal handles symbolic link cycles and pipes") {
    write_image_dataset(6);
    write_file("sibling/picture.png", encode_png(make_noise_image(0)));
    fs::create_directory_symlink(".", get_path() / "images/0/self");
    fs::create_directory_symlink("../..", get_path() / "images/1/ancestor");
    fs::create_symlink("cycle", get_path() / "images/2/cycle");
    REQUIRE(mkfifo((get_path() / "images/2/pipe.png").c_str(), 0600) == 0);
    const ProcessResult result =
        run_with_memory_limit({"predict", fixtures / "images.safetensors", "images", "--json"});
    CHECK(result.parse_json()["predictions"].size() == 6);

    for (int from = 0; from < 20; ++from) {
        fs::create_directories(get_path() / format_text("links/{}", from));
        for (int to = 0; to < 20; ++to) {
            fs::create_directory_symlink(format_text("../{}", to),
                                         get_path() / format_text("links/{}/{}", from, to));
        }
    }
    check_data_error("links", "more than 32 paths");
}

TEST_CASE_FIXTURE(LimitsFixture, "an out-of-memory error suggests a batch size that fits") {
    if (!has_memory_limit) return;
    const auto get_suggested_batch_size = [&](const StringList& arguments) {
        const std::string message = check_bounded_failure(arguments, "does not fit in memory");
        const std::size_t offset = message.find("A batch of ");
        REQUIRE(offset != std::string::npos);
        return std::stoi(message.substr(offset + 11));
    };
    CHECK(get_suggested_batch_size({"bench", "--size=64", "--batch=100000"}) >= 16);
    CHECK(get_suggested_batch_size({"bench", "--size=64", "--batch=100000", "--infer"}) >= 16);

    // One wide layer makes a sample need much memory and little time.
    write_table_dataset(15000);
    StringList train = {"train", "table.json", "model.hidden=16384", "train.epochs=1",
                        "train.batch_size=15000"};
    const int batch_size = get_suggested_batch_size(train);
    CHECK(batch_size >= 512);
    write_table_dataset(batch_size * 146 / 100);  // 68%, nearly one batch, are training rows
    train.back() = format_text("train.batch_size={}", batch_size);
    CHECK(run_with_memory_limit(train).exit_status == 0);

    // The training step alone would fit, and the run would fail only after an epoch.
    check_bounded_failure({"train", "table.json", "model.hidden=[5000,5000]", "--out=wide"},
                          "smaller network");

    Model model = load_model(fixtures / "images.safetensors");
    ImageTransform& transform = *model.preprocessing.find_image_transform();
    transform.size = transform.stored_size = {4096, 4096};
    model.flips = FlipTta::both;
    save_model(get_path() / "model", model);
    check_bounded_failure({"predict", "model", fixtures / "leaf.png"}, "Allow more memory");
}

TEST_CASE_FIXTURE(LimitsFixture, "the memory limit is the minimum of a cgroup and its ancestors") {
    const auto get_limit = [&](const char* groups) {
        return get_cgroup_memory_limit(write_file("groups", groups), get_path() / "mount");
    };
    write_file("mount/job/memory.max", "3000\n");
    write_file("mount/job/step/memory.max", "max\n");
    write_file("mount/memory/memory.limit_in_bytes", "2000\n");
    CHECK(get_limit("0::/job/step\n") == 3000);
    CHECK(get_limit("5:cpu:/job\n4:memory:/docker/abc\n0::/\n") == 2000);
    CHECK(get_limit("0::/\n") == INT64_MAX);
    CHECK_THROWS_AS(allocate_host(get_free_memory() + (Index{1} << 28)), std::bad_alloc);
}

}  // namespace
}  // namespace rung::testing
