#include "tests/tools/harness/harness.h"

#include <doctest/doctest.h>
#include <fcntl.h>
#include <spawn.h>
#include <stb_image_write.h>
#include <sys/wait.h>

#include <csignal>
#include <nlohmann/json.hpp>
#include <sstream>
#include <thread>

#include "engine/core/files.h"
#include "engine/core/format.h"
#include "engine/core/random.h"
#include "tools/training/stopwatch.h"

namespace rung::testing {

nlohmann::json ProcessResult::parse_json() const {
    REQUIRE_MESSAGE(exit_status == 0, stderr_text);
    return nlohmann::json::parse(stdout_text);
}

Process::Process(const StringList& command, const std::filesystem::path& directory) {
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, 0, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&actions, 1, output_.write_file("out", "").c_str(), O_WRONLY,
                                     0);
    posix_spawn_file_actions_addopen(&actions, 2, output_.write_file("err", "").c_str(), O_WRONLY,
                                     0);
    posix_spawn_file_actions_addchdir_np(&actions, directory.c_str());
    std::vector<char*> argv;
    for (const std::string& argument : command) argv.push_back(const_cast<char*>(argument.c_str()));
    argv.push_back(nullptr);
    const int error = posix_spawnp(&pid_, argv[0], &actions, nullptr, argv.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    REQUIRE(error == 0);
}

Process::~Process() {
    if (pid_ > 0 && kill(pid_, SIGTERM) == 0) waitpid(pid_, nullptr, 0);
}

std::string Process::read_stderr() const { return read_file(output_ / "err"); }

ProcessResult Process::wait_for_exit(double timeout_seconds) {
    const Stopwatch stopwatch;
    int status = 0;
    while (waitpid(pid_, &status, WNOHANG) == 0) {
        if (stopwatch.get_elapsed_seconds() > timeout_seconds)
            FAIL("timeout waiting for the process to exit: " << read_stderr());
        std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
    pid_ = -1;
    return {WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status),
            read_file(output_ / "out"), read_stderr()};
}

std::string get_rung_path() { return RUNG_BINARY; }

ProcessResult Workspace::run_rung(StringList arguments) const {
    arguments.insert(arguments.begin(), get_rung_path());
    return Process(arguments, get_path()).wait_for_exit();
}

ProcessResult Workspace::run_expecting_success(const StringList& arguments) const {
    ProcessResult result = run_rung(arguments);
    REQUIRE_MESSAGE(result.exit_status == 0, result.stderr_text);
    return result;
}

nlohmann::json Workspace::run_and_parse_json(StringList arguments) const {
    arguments.emplace_back("--json");
    return run_rung(arguments).parse_json();
}

void Workspace::run_expecting_input_error(const StringList& arguments,
                                          const StringList& parts) const {
    const ProcessResult result = run_rung(arguments);
    INFO(result.stderr_text);
    CHECK(result.exit_status == 2);
    CHECK(result.stdout_text.empty());
    const std::size_t start = result.stderr_text.find("rung: ");
    REQUIRE(start != std::string::npos);
    const std::string message = result.stderr_text.substr(start);
    CHECK_FALSE(contains(message, "\nrung: "));
    for (const std::string& part : parts) CHECK_MESSAGE(contains(message, part), part);
}

std::string Workspace::read_file(const std::string& name) const {
    return rung::read_file(get_path() / name);
}

StringList Workspace::read_lines(const std::string& name) const {
    return split_string(read_file(name), '\n');
}

void Workspace::write_table_dataset(int rows, bool has_split_column) const {
    const char* split_names[] = {"train", "train", "train", "validation", "test"};
    Random random(1);
    std::string table = has_split_column ? "x,y,colour,part,grade\n" : "x,y,colour,grade\n";
    for (int row = 0; row < rows; ++row) {
        const double x = random.uniform();
        const double y = random.uniform();
        const double score = 3 * (x + y) - 1 + 0.3 * random.next_normal();
        table += format_text("{:.5f},{:.5f},{},{}{}\n", x, y, random.next_index(2) ? "red" : "blue",
                             has_split_column ? split_names[row % 5] + std::string(",") : "",
                             1 + std::clamp(static_cast<int>(std::floor(score)), 0, 3));
    }
    write_file("table.csv", table);
    write_file("table.json", format_text(R"({{"data": {{"path": "table.csv", "label": "grade"{}}},
                           "model": {{"hidden": [16]}},
                           "train": {{"epochs": 10, "batch_size": 16, "learning_rate": 0.01}}}})",
                                         has_split_column ? R"(, "split": "part")" : ""));
}

void Workspace::write_image_dataset(int count) const {
    constexpr int image_size = 20;
    Random random(2);
    for (int i = 0; i < count; ++i) {
        std::vector<std::uint8_t> pixels(std::size_t{image_size} * image_size * 3);
        for (std::uint8_t& level : pixels) level = 60 * (i % 3) + random.next_index(120);
        const auto file = write_file(format_text("images/{}/picture{}.png", i % 3, i), "");
        REQUIRE(stbi_write_png(file.c_str(), image_size, image_size, 3, pixels.data(), 0) != 0);
    }
    write_file("images.json", R"({
        "data": {"path": "images", "size": 20, "augment": {"flip_horizontal": true, "rotate": 10}},
        "model": {"width": 4, "dropout": 0.1},
        "train": {"epochs": 2, "batch_size": 8}})");
}

bool contains(const std::string& text, const std::string& part) { return text.contains(part); }

StringList split_string(const std::string& text, char separator) {
    StringList pieces;
    std::istringstream stream(text);
    for (std::string piece; std::getline(stream, piece, separator);) pieces.push_back(piece);
    return pieces;
}

}  // namespace rung::testing
