#include "tools/config/strings.h"

#include <algorithm>
#include <cctype>
#include <ranges>
#include <utility>

#include "data/schema/text.h"
#include "engine/core/format.h"

namespace rung {
namespace {

// Case-insensitive Levenshtein distance.
int compute_edit_distance(std::string_view a, std::string_view b) {
    std::vector<int> row(std::from_range, std::views::iota(0, int(b.size()) + 1));
    for (const unsigned char character : a) {
        int diagonal = row[0]++;
        for (std::size_t j = 1; j < row.size(); ++j) {
            const int cost = std::tolower(character) == std::tolower(b[j - 1] & 0xff) ? 0 : 1;
            const int distance = std::min({row[j] + 1, row[j - 1] + 1, diagonal + cost});
            diagonal = std::exchange(row[j], distance);
        }
    }
    return row.back();
}

bool is_shell_safe(unsigned char byte) {
    return std::isalnum(byte) != 0 || std::string_view("_-./=:,+").contains(char(byte));
}

}  // namespace

std::string join_strings(const std::vector<std::string>& strings, std::string_view separator) {
    return strings | std::views::join_with(separator) | std::ranges::to<std::string>();
}

std::string find_closest_match(std::string_view text, const std::vector<std::string>& candidates) {
    return *std::ranges::min_element(
        candidates, {}, [&](const std::string& name) { return compute_edit_distance(text, name); });
}

std::string quote_shell_argument(const std::string& text) {
    if (!text.empty() && std::ranges::all_of(text, is_shell_safe)) return text;
    if (escape_control_characters(text) == text)
        return "'" + replace_all(text, "'", R"('\'')") + "'";
    // A control character cannot be copied from a terminal, but its octal escape can.
    std::string quoted = "$'";
    for (const unsigned char byte : text) {
        quoted += is_shell_safe(byte) ? std::string(1, char(byte)) : format_text("\\{:03o}", byte);
    }
    return quoted + "'";
}

}  // namespace rung
