// Reads a delimited text file as chunks of UTF-8. iconv decodes and validates the text.
#pragma once

#include <iconv.h>

#include <cstdio>
#include <filesystem>
#include <memory>
#include <string>

#include "engine/core/dtype.h"

namespace rung {

// Disables decoding, for rung's own CSV files: they contain file names, which may be any bytes.
constexpr const char* binary_encoding = "bytes";

class TextFileReader {
public:
    // An empty `encoding` means UTF-8. A byte order mark is removed.
    TextFileReader(const std::filesystem::path& path, const std::string& encoding);

    // Returns complete rows, or an overlong row for the parser to reject; at the end, nothing.
    std::string read_complete_rows();

private:
    [[noreturn]] void throw_encoding_error(std::string_view decoded, std::string_view reason) const;
    std::string decode_block();
    std::string read_block();
    std::size_t find_last_row_end(std::string_view block);

    std::string name_;
    std::string encoding_;
    std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
    std::unique_ptr<void, int (*)(iconv_t)> converter_;
    std::string raw_;  // between blocks, the first bytes of a character that spans the boundary
    std::string partial_row_;
    bool is_at_start_ = true;
    bool is_in_quotes_ = false;
    Index line_count_ = 0;
};

}  // namespace rung
