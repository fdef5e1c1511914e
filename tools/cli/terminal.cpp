#include "tools/cli/terminal.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <mutex>

#include "data/schema/text.h"
#include "engine/core/error.h"
#include "tools/config/json_text.h"

namespace rung {
namespace {

constexpr std::string_view erase_line = "\r\x1b[K";

std::mutex print_mutex;
bool status_is_shown = false;
bool is_silent = false;

void write_to_stream(std::FILE* stream, std::string_view bytes, bool is_status = false) {
    const std::lock_guard lock(print_mutex);
    if (is_silent) return;
    if (status_is_shown) std::fwrite(erase_line.data(), 1, erase_line.size(), stderr);
    status_is_shown = is_status;
    const bool complete = std::fwrite(bytes.data(), 1, bytes.size(), stream) == bytes.size();
    if ((std::fflush(stream) != 0 || !complete) && stream == stdout) {
        throw make_io_error("cannot write to standard output: {}", std::strerror(errno));
    }
}

std::string escape_lines(std::string_view text) {
    std::string lines;
    for (std::size_t end = 0; (end = text.find('\n')) != text.npos; text.remove_prefix(end + 1)) {
        lines += escape_control_characters(text.substr(0, end)) + '\n';
    }
    return lines + escape_control_characters(text);
}

std::string format_line(std::string_view text) {
    return escape_lines(text) + (text.ends_with('\n') ? "" : "\n");
}

// Counts UTF-8 code points; continuation bytes start with the bits 10.
std::size_t count_characters(std::string_view text) {
    return std::ranges::count_if(text, [](char byte) { return (byte & 0xc0) != 0x80; });
}

int get_terminal_width() {
    winsize size{};
    return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

void set_silent_mode(bool silent) { is_silent = silent; }

void print_result(std::string_view text) { write_to_stream(stdout, format_line(text)); }

void print_json(const nlohmann::ordered_json& result) {
    print_stdout_bytes(format_compact_json(result) + '\n');
}

void print_stdout_bytes(std::string_view bytes) {
    if (isatty(STDOUT_FILENO)) return write_to_stream(stdout, escape_lines(bytes));
    write_to_stream(stdout, bytes);
}

void print_message(std::string_view text) { write_to_stream(stderr, format_line(text)); }

void print_status(std::string_view text) {
    // Truncated, since a wrapped line cannot be erased.
    const std::string line = escape_control_characters(text);
    if (has_terminal()) write_to_stream(stderr, line.substr(0, get_terminal_width() - 1), true);
}

bool has_terminal() {
    const char* type = std::getenv("TERM");
    return isatty(STDERR_FILENO) && (type == nullptr || std::string_view(type) != "dumb");
}

std::string format_table(const TextRows& rows) {
    std::vector<std::size_t> widths;
    for (const auto& row : rows) {
        widths.resize(std::max(widths.size(), row.size()));
        for (std::size_t i = 0; i < row.size(); ++i) {
            widths[i] = std::max(widths[i], count_characters(escape_control_characters(row[i])));
        }
    }
    std::string text;
    for (const auto& row : rows) {
        for (std::size_t i = 0; i < row.size(); ++i) {
            const std::string cell = escape_control_characters(row[i]);
            const std::string padding(widths[i] - count_characters(cell), ' ');
            text += i == 0 ? cell + padding : "  " + padding + cell;
        }
        text.erase(text.find_last_not_of(' ') + 1);
        text += '\n';
    }
    return text;
}

}  // namespace rung
