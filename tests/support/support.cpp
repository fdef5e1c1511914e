#include "tests/support/support.h"

#define DOCTEST_CONFIG_IMPLEMENT_WITH_MAIN
#include <doctest/doctest.h>

#include <cstdlib>
#include <iostream>

#include "engine/core/files.h"

namespace rung::testing {

void skip_test_program(const std::string& reason) {
    constexpr int ctest_skip_code = 77;
    std::cout << "skipped: " << reason << std::endl;
    // doctest cannot skip a running case. An earlier failure must still be reported.
    std::_Exit(doctest::detail::g_cs->numTestCasesFailed == 0 ? ctest_skip_code : EXIT_FAILURE);
}

std::filesystem::path get_dataset_path(const std::string& name) {
    const char* directory = std::getenv("RUNG_DATA_DIR");
    if (directory == nullptr) skip_test_program("RUNG_DATA_DIR is unset");
    return std::filesystem::absolute(directory) / name;
}

std::filesystem::path get_source_path(const std::string& name) {
    return std::filesystem::path(RUNG_SOURCE_DIR) / name;
}

TemporaryDirectory::TemporaryDirectory() {
    std::string pattern = std::filesystem::temp_directory_path() / "rung-test-XXXXXX";
    REQUIRE(mkdtemp(pattern.data()) != nullptr);
    path_ = pattern;
}

TemporaryDirectory::~TemporaryDirectory() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
}

std::filesystem::path TemporaryDirectory::write_file(const std::string& name,
                                                     std::string_view contents) const {
    std::filesystem::path file = path_ / name;
    std::filesystem::create_directories(file.parent_path());
    rung::write_file(file, contents);
    return file;
}

}  // namespace rung::testing
