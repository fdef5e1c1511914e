// Utilities for all test programs: skipping, data set paths and temporary directories.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace rung::testing {

// Exits with the status that CTest reports as skipped. Use it for prerequisites of all test cases.
[[noreturn]] void skip_test_program(const std::string& reason);

// A path under RUNG_DATA_DIR; skips if that is unset. Use it only in the test suite "real data".
std::filesystem::path get_dataset_path(const std::string& name);

// A path under the repository root.
std::filesystem::path get_source_path(const std::string& name);

// An empty directory that the destructor removes recursively.
class TemporaryDirectory {
public:
    TemporaryDirectory();
    ~TemporaryDirectory();
    TemporaryDirectory(const TemporaryDirectory&) = delete;
    TemporaryDirectory& operator=(const TemporaryDirectory&) = delete;

    const std::filesystem::path& get_path() const { return path_; }
    std::filesystem::path operator/(const std::string& name) const { return path_ / name; }
    // Also creates the parent directories.
    std::filesystem::path write_file(const std::string& name, std::string_view contents) const;

private:
    std::filesystem::path path_;
};

}  // namespace rung::testing
