// A fuzz target passes arbitrary bytes to one of rung's parsers. A user error is a valid outcome.
// A crash, a hang, any other exception or a violated invariant is a bug.
#pragma once

#include <filesystem>
#include <span>
#include <string_view>

namespace rung::testing {

struct FuzzTarget {
    std::string_view name;
    // `directory` is temporary, and holds the files that the parser opens.
    void (*parse_input)(std::string_view bytes, const std::filesystem::path& directory);

    // Returns false if `parse_input` throws a user error.
    bool accepts_input(std::string_view bytes, const std::filesystem::path& directory) const;
};

std::span<const FuzzTarget> get_fuzz_targets();

// Separates the parts of one input: two arrays, or a config and its overrides.
constexpr std::string_view fuzz_separator = "\n--\n";

// Bit flags in the first byte of the table target's input.
enum TableFlags { no_header = 1, windows_1252 = 2, binned = 4, missing_codes = 8, no_groups = 16 };

}  // namespace rung::testing
