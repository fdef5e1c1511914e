#include "data/readers/text_file_reader.h"

#include <algorithm>
#include <cerrno>
#include <utility>

#include "data/readers/csv_parser.h"
#include "data/schema/text.h"
#include "engine/core/error.h"
#include "engine/core/files.h"

namespace rung {
namespace {

constexpr std::size_t block_bytes = 1 << 16;
constexpr std::string_view byte_order_mark = "\ufeff";

Index count_lines(std::string_view text) {
    std::uint32_t count = 0;  // 32 bits, for more SIMD lanes
    for (const char byte : text) count += byte == '\n' ? 1 : 0;
    return count;
}

bool is_ascii(std::string_view text) {
    unsigned char bits = 0;
    for (const char byte : text) bits |= byte;
    return bits < 0x80;
}

// glibc's iconv accepts code points above U+10FFFF, which are obsolete and invalid in JSON.
std::size_t find_invalid_code_point(std::string_view text) {
    for (std::size_t i = 0; i < text.size(); ++i) {
        const bool is_high = static_cast<unsigned char>(text[i]) >= 0xf4;
        if (is_high && text.substr(i, 2) >= "\xf4\x90") return i;
    }
    return text.npos;
}

}  // namespace

TextFileReader::TextFileReader(const std::filesystem::path& path, const std::string& encoding)
    : name_(escape_control_characters(path.string())),
      encoding_(encoding.empty() ? "UTF-8" : encoding),
      file_(std::fopen(path.c_str(), "rb"), std::fclose),
      converter_(nullptr, iconv_close) {
    if (!file_) read_file(path);  // throws, with the reason
    if (encoding_ == binary_encoding) return;
    iconv_t converter = iconv_open("UTF-8", encoding_.c_str());
    if (reinterpret_cast<std::intptr_t>(converter) == -1) {
        throw make_config_error("unknown data.encoding {}; expected an iconv encoding name",
                                quote_text(encoding_))
            .with_location(name_)
            .with_hint(R"(Use a name from `iconv -l`, such as "windows-1252" or "utf-16".)");
    }
    converter_.reset(converter);
}

void TextFileReader::throw_encoding_error(std::string_view decoded, std::string_view reason) const {
    throw make_data_error("{}: the text is not {}", reason, escape_control_characters(encoding_))
        .with_location(format_text("{}:{}", name_, line_count_ + count_lines(decoded) + 1))
        .with_hint(
            R"(Save it as CSV UTF-8, or set data.encoding ("windows-1252", "utf-16", ...).)");
}

std::string TextFileReader::decode_block() {
    std::string text(4 * raw_.size(), '\0');
    char* input = raw_.data();
    char* output = text.data();
    std::size_t unread = raw_.size();
    std::size_t capacity = text.size();
    const bool failed = iconv(converter_.get(), &input, &unread, &output, &capacity) == SIZE_MAX;
    const bool is_incomplete = failed && errno == EINVAL && std::feof(file_.get()) == 0;
    text.resize(text.size() - capacity);
    if (failed && !is_incomplete) throw_encoding_error(text, "invalid byte sequence");
    if (const std::size_t offset = find_invalid_code_point(text); offset != text.npos)
        throw_encoding_error(text.substr(0, offset), "code point above U+10FFFF");
    raw_.erase(0, raw_.size() - unread);
    return text;
}

std::string TextFileReader::read_block() {
    const std::size_t offset = raw_.size();
    raw_.resize(offset + block_bytes);
    raw_.resize(offset + std::fread(raw_.data() + offset, 1, block_bytes, file_.get()));
    if (std::ferror(file_.get()) != 0) {
        throw make_data_error("cannot read the table: {}", std::strerror(errno))
            .with_location(name_);
    }
    if (is_at_start_ && (raw_.starts_with("PK\x03\x04") || raw_.starts_with("\xd0\xcf\x11\xe0"))) {
        throw make_data_error(
            "expected text, got a spreadsheet (.xlsx, .xls or .ods) or an archive")
            .with_location(name_)
            .with_hint("In Excel or LibreOffice, use File > Save As > CSV UTF-8.");
    }
    // ASCII is valid UTF-8.
    const bool is_decoded =
        encoding_ == binary_encoding || (encoding_ == "UTF-8" && is_ascii(raw_));
    std::string text = is_decoded ? std::exchange(raw_, {}) : decode_block();
    if (const std::size_t nul = text.find('\0'); nul != std::string::npos)
        throw_encoding_error(text.substr(0, nul), "unexpected NUL byte");
    line_count_ += count_lines(text);
    if (is_at_start_ && text.starts_with(byte_order_mark)) text.erase(0, byte_order_mark.size());
    is_at_start_ = false;
    return text;
}

// A line terminator ends a row unless it follows an odd number of quotes.
std::size_t TextFileReader::find_last_row_end(std::string_view block) {
    if (block.contains('"') && std::ranges::count(block, '"') % 2 == 1) is_in_quotes_ ^= true;
    bool is_quoted = is_in_quotes_;
    for (std::size_t end = block.size(); end > 0; --end) {
        const char byte = block[end - 1];
        if (byte == '"') is_quoted = !is_quoted;
        // A CR at the end of the block may be the first byte of a CRLF.
        if (!is_quoted && (byte == '\n' || (byte == '\r' && end < block.size()))) return end;
    }
    return block.npos;
}

std::string TextFileReader::read_complete_rows() {
    std::string chunk = std::exchange(partial_row_, {});
    while (std::ssize(chunk) <= max_row_bytes) {
        const std::string block = read_block();
        if (block.empty()) break;
        const std::size_t end = find_last_row_end(block);
        chunk.append(block, 0, end);
        if (end == block.npos) continue;
        partial_row_ = block.substr(end);
        break;
    }
    return chunk;
}

}  // namespace rung
