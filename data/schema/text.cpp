#include "data/schema/text.h"

#include <algorithm>
#include <charconv>
#include <cstring>

#include "engine/core/format.h"
#include "engine/core/random.h"

namespace rung {
namespace {

constexpr std::string_view no_break_space = "\u00a0";
constexpr std::string_view narrow_space = "\u202f";
constexpr std::string_view minus_sign = "\u2212";

bool is_space(char c) { return c == ' ' || (c >= '\t' && c <= '\r'); }

bool is_letter(char c) { return is_upper(c) || (c >= 'a' && c <= 'z'); }

std::optional<double> parse_plain_number(std::string_view text) {
    double value = 0;
    const char* last = text.data() + text.size();
    const auto [end, error] = std::from_chars(text.data(), last, value);
    if (error != std::errc() || end != last || !std::isfinite(value)) return std::nullopt;
    return value + 0.0;  // -0 becomes 0
}

// Counts the separators in an integer part such as 1,234,567. Each must precede three digits.
std::optional<Index> count_thousands_separators(std::string_view integer_part, char separator) {
    const Index count = std::ranges::count(integer_part, separator);
    if (count == 0) return 0;
    const Index leading = std::ssize(integer_part) - 4 * count;
    if (leading < 1 || leading > 3 || integer_part[0] == '0') return std::nullopt;
    for (Index i = 0; i < count; ++i) {
        if (integer_part[leading + 4 * i] != separator) return std::nullopt;
    }
    return count;
}

// Parses spreadsheet number formats: +5, 12,5 and 1,234.5 and 1 234,5.
std::optional<double> parse_formatted_number(std::string_view text, bool decimal_comma) {
    const bool negative = text.starts_with('-') || text.starts_with(minus_sign);
    if (negative || text.starts_with('+')) text.remove_prefix(text.starts_with(minus_sign) ? 3 : 1);
    if (text.empty() || !(is_digit(text[0]) || text[0] == '.' || text[0] == ',')) return {};

    const auto spaced = replace_all(replace_all(text, no_break_space, " "), narrow_space, " ");
    const std::size_t point = spaced.find(decimal_comma ? ',' : '.');
    std::string digits = spaced.substr(0, point);
    const char separator = digits.contains(' ') ? ' ' : decimal_comma ? '.' : ',';
    const std::optional<Index> count = count_thousands_separators(digits, separator);
    // A period that cannot separate thousands is a decimal point, even with `decimal_comma`.
    if (count) std::erase(digits, separator);
    if (count == 1 && separator != ' ' && point == spaced.npos) return {};  // 1,234 is ambiguous
    if (point != spaced.npos) digits += "." + spaced.substr(point + 1);
    return parse_plain_number(negative ? "-" + digits : digits);
}

// The fast path, for digits with at most one separator; returns NaN otherwise. Up to 15 digits and
// a power of ten are exact doubles, so their quotient is correctly rounded (Clinger, 1990).
double parse_short_decimal(std::string_view text, char separator) {
    constexpr double powers[] = {1,   1e1, 1e2,  1e3,  1e4,  1e5,  1e6, 1e7,
                                 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14};
    const bool negative = text.starts_with('-');
    text.remove_prefix(negative ? 1 : 0);
    if (text.empty() || text.size() > std::size(powers) || text.back() == separator) return NAN;
    Index digits = 0;
    std::size_t decimals = 0;
    for (std::size_t i = 0; i < text.size(); ++i) {
        if (is_digit(text[i])) {
            digits = 10 * digits + (text[i] - '0');
        } else if (text[i] == separator && decimals == 0) {
            decimals = text.size() - 1 - i;
        } else {
            return NAN;
        }
    }
    return static_cast<double>(negative ? -digits : digits) / powers[decimals];
}

bool needs_formula_escape(std::string_view text) {
    // Leading apostrophes are skipped, so that removing one always restores the text.
    text.remove_prefix(std::min(text.find_first_not_of("' "), text.size()));
    return !text.empty() && std::string_view("=+-@\t\r").contains(text[0]) &&
           !(text[0] == '-' && parse_plain_number(text));
}

}  // namespace

std::string_view trim_whitespace(std::string_view text) {
    const auto is_visible = [](char c) { return c > ' ' && c <= '~'; };
    if (text.empty() || (is_visible(text.front()) && is_visible(text.back()))) return text;
    for (std::size_t previous_size = 0; previous_size != text.size() && !text.empty();) {
        previous_size = text.size();
        if (text.starts_with(no_break_space)) text.remove_prefix(no_break_space.size());
        if (text.ends_with(no_break_space)) text.remove_suffix(no_break_space.size());
        while (!text.empty() && is_space(text.front())) text.remove_prefix(1);
        while (!text.empty() && is_space(text.back())) text.remove_suffix(1);
    }
    return text;
}

std::string replace_all(std::string_view text, std::string_view from, std::string_view to) {
    std::string result;
    for (std::size_t offset = text.find(from); offset != text.npos; offset = text.find(from)) {
        result.append(text.substr(0, offset)).append(to);
        text.remove_prefix(offset + from.size());
    }
    return result.append(text);
}

std::string normalize_name(std::string_view text) {
    std::string result;
    for (const char c : replace_all(trim_whitespace(text), no_break_space, " ")) {
        if (!is_space(c)) {
            result += is_upper(c) ? static_cast<char>(c - 'A' + 'a') : c;
        } else if (!result.ends_with(' ')) {
            result += ' ';
        }
    }
    return result;
}

double parse_number_or_nan(std::string_view text, bool decimal_comma) {
    const double short_value = parse_short_decimal(text, decimal_comma ? ',' : '.');
    if (!std::isnan(short_value) || text.empty() || is_letter(text[0])) return short_value;
    if (const auto value = decimal_comma ? std::nullopt : parse_plain_number(text)) return *value;
    return parse_formatted_number(trim_whitespace(text), decimal_comma).value_or(NAN);
}

std::string format_number(double value) { return format_text("{}", value); }

std::string escape_control_characters(std::string_view text) {
    std::string escaped;
    for (std::size_t i = 0; i < text.size(); ++i) {
        const auto byte = static_cast<unsigned char>(text[i]);
        const auto next = static_cast<unsigned char>(i + 1 < text.size() ? text[i + 1] : 0);
        if (byte < 0x20 || byte == 0x7f) {
            escaped += format_text("\\x{:02x}", byte);
        } else if (byte == 0xc2 && next >= 0x80 && next < 0xa0) {  // U+0080 to U+009F
            escaped += format_text("\\x{:02x}", next);
            ++i;
        } else {
            escaped += text[i];
        }
    }
    return escaped;
}

std::string quote_text(std::string_view text) {
    std::size_t size = std::min<std::size_t>(text.size(), 80);
    while (size > 0 && size < text.size() && (text[size] & 0xc0) == 0x80) --size;  // UTF-8 safe
    return format_text("'{}{}'", escape_control_characters(text.substr(0, size)),
                       size < text.size() ? "..." : "");
}

std::string quote_list(const std::vector<std::string>& items, Index limit) {
    std::string list;
    for (Index i = 0; i < std::min(limit, std::ssize(items)); ++i) {
        list += (i > 0 ? ", " : "") + quote_text(items[i]);
    }
    if (std::ssize(items) > limit) list += format_text(" and {} more", std::ssize(items) - limit);
    return list;
}

std::string format_count(Index count, std::string_view noun) {
    return format_text("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string escape_csv_cell(std::string_view text) {
    const auto is_alphanumeric = [](char c) { return is_digit(c) || is_letter(c); };
    if (std::ranges::all_of(text, is_alphanumeric)) return std::string(text);
    std::string cell = needs_formula_escape(text) ? "'" + std::string(text) : std::string(text);
    if (cell.find_first_of(",;\t\"\r\n") == cell.npos && trim_whitespace(cell) == cell) return cell;
    return '"' + replace_all(cell, "\"", "\"\"") + '"';
}

std::string_view unescape_csv_cell(std::string_view cell) {
    return cell.starts_with('\'') && needs_formula_escape(cell) ? cell.substr(1) : cell;
}

std::uint64_t hash_bytes(std::string_view bytes, std::uint64_t seed) {
    std::uint64_t hash = Random(seed).derive_stream(bytes.size()).next_uint64();
    for (std::size_t offset = 0; offset < bytes.size(); offset += sizeof hash) {
        std::uint64_t word = 0;
        std::memcpy(&word, bytes.data() + offset, std::min(sizeof word, bytes.size() - offset));
        hash = Random(hash ^ word).next_uint64();
    }
    return hash;
}

}  // namespace rung
