// PCRE2 is used because it has a step limit. std::regex takes exponential time on patterns such as
// (a+)+b, and overflows the stack on long paths.
#include "data/readers/path_pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <memory>

#include "data/schema/text.h"
#include "engine/core/error.h"

namespace rung {
namespace {

// These options give PCRE2 the semantics of ECMAScript.
constexpr std::uint32_t ecmascript =
    PCRE2_ALT_BSUX | PCRE2_ALLOW_EMPTY_CLASS | PCRE2_MATCH_UNSET_BACKREF | PCRE2_DOLLAR_ENDONLY;
constexpr std::size_t max_pattern_length = 500;
constexpr std::uint32_t max_match_steps = 1'000'000;  // per start offset in a path
constexpr std::uint32_t max_match_kilobytes = 64 << 10;

PCRE2_SPTR to_pcre(const std::string& text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

}  // namespace

PathPattern compile_pattern(const std::string& pattern, const std::string& key, bool needs_group) {
    if (pattern.size() > max_pattern_length) {
        throw make_config_error("pattern {} has {} characters, expected at most {}",
                                quote_text(pattern), pattern.size(), max_pattern_length)
            .with_location(key);
    }
    int error = 0;
    PCRE2_SIZE offset = 0;
    const std::shared_ptr<pcre2_code> code(
        pcre2_compile(to_pcre(pattern), pattern.size(), ecmascript, &error, &offset, nullptr),
        pcre2_code_free);
    if (!code) {
        char reason[256] = {};
        pcre2_get_error_message(error, reinterpret_cast<PCRE2_UCHAR*>(reason), sizeof reason);
        throw make_config_error("invalid regular expression {} at offset {}: {}",
                                quote_text(pattern), offset, std::string_view(reason))
            .with_location(key);
    }
    std::uint32_t group_count = 0;
    pcre2_pattern_info(code.get(), PCRE2_INFO_CAPTURECOUNT, &group_count);
    if (needs_group && group_count == 0) {
        throw make_config_error("pattern {} has 0 capture groups; expected at least 1",
                                quote_text(pattern))
            .with_location(key)
            .with_hint("Put parentheses around the part to extract, as in A([0-9]+).");
    }
    const std::shared_ptr<pcre2_match_context> limits(pcre2_match_context_create(nullptr),
                                                      pcre2_match_context_free);
    pcre2_set_match_limit(limits.get(), max_match_steps);
    pcre2_set_heap_limit(limits.get(), max_match_kilobytes);

    return [=](const std::string& path) -> std::optional<std::string> {
        const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match(
            pcre2_match_data_create_from_pattern(code.get(), nullptr), pcre2_match_data_free);
        const int result =
            pcre2_match(code.get(), to_pcre(path), path.size(), 0, 0, match.get(), limits.get());
        if (result == PCRE2_ERROR_NOMATCH) return std::nullopt;
        if (result < 0) {
            throw make_config_error("pattern {} exceeds the backtracking limit on {}",
                                    quote_text(pattern), quote_text(path))
                .with_location(key)
                .with_hint("Remove nested quantifiers, such as (a+)+.");
        }
        const auto* range = pcre2_get_ovector_pointer(match.get()) + (group_count > 0 ? 2 : 0);
        return range[0] == PCRE2_UNSET ? "" : path.substr(range[0], range[1] - range[0]);
    };
}

}  // namespace rung
