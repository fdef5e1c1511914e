// Runs the built `rung` executable as a subprocess in a temporary directory.
#pragma once

#include <sys/types.h>

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "tests/support/support.h"

namespace rung::testing {

using StringList = std::vector<std::string>;

struct ProcessResult {
    int exit_status = 0;  // 128 + the signal number if a signal terminated it
    std::string stdout_text;
    std::string stderr_text;

    // Parses stdout_text. Requires exit status 0.
    nlohmann::json parse_json() const;
};

// A subprocess with working directory `directory` and captured output.
class Process {
public:
    Process(const StringList& command, const std::filesystem::path& directory);
    ~Process();

    pid_t get_pid() const { return pid_; }
    std::string read_stderr() const;
    // Fails the test on timeout.
    ProcessResult wait_for_exit(double timeout_seconds = 300);

private:
    TemporaryDirectory output_;
    pid_t pid_ = -1;
};

std::string get_rung_path();

class Workspace : public TemporaryDirectory {
public:
    ProcessResult run_rung(StringList arguments) const;
    // Fails the test unless the exit status is 0.
    ProcessResult run_expecting_success(const StringList& arguments) const;
    // Appends --json, and parses the output. Fails the test unless the exit status is 0.
    nlohmann::json run_and_parse_json(StringList arguments) const;
    // Checks for exit status 2, empty stdout, and one error message that contains each of `parts`.
    void run_expecting_input_error(const StringList& arguments, const StringList& parts) const;

    std::string read_file(const std::string& name) const;
    StringList read_lines(const std::string& name) const;
    bool has_file(const std::string& name) const {
        return std::filesystem::exists(get_path() / name);
    }

    // Writes table.csv and table.json. The grade, 1 to 4, is a noisy function of the columns x and
    // y. With `has_split_column`, the column "part" assigns rows 1 to 3 of every 5 to train, row 4
    // to validation and row 5 to test.
    void write_table_dataset(int rows = 200, bool has_split_column = false) const;
    // Writes images/<grade>/ and images.json, for a narrow ResNet. Brightness rises with the grade,
    // 0 to 2.
    void write_image_dataset(int count = 45) const;
};

bool contains(const std::string& text, const std::string& part);
StringList split_string(const std::string& text, char separator);

}  // namespace rung::testing
