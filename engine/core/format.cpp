#include "engine/core/format.h"

#include <charconv>
#include <cmath>

using rung::detail::FormattedReal;

template <std::floating_point T>
std::format_parse_context::iterator std::formatter<FormattedReal<T>>::parse(
    format_parse_context& context) {
    has_specification = context.begin() != context.end() && *context.begin() != '}';
    return standard_formatter.parse(context);
}

template <std::floating_point T>
std::format_context::iterator std::formatter<FormattedReal<T>>::format(
    FormattedReal<T> real, format_context& context) const {
    if (has_specification) return standard_formatter.format(real.value, context);
    const T magnitude = std::abs(real.value);
    const bool is_fixed = magnitude == 0 || (magnitude >= T(1e-4) && magnitude < T(1e16));
    char text[32];
    const auto notation = is_fixed ? chars_format::fixed : chars_format::scientific;
    return std::copy(text, to_chars(text, std::end(text), real.value, notation).ptr, context.out());
}

template struct std::formatter<FormattedReal<float>>;
template struct std::formatter<FormattedReal<double>>;

std::string rung::detail::format_arguments(std::string_view format, std::format_args arguments) {
    return std::vformat(format, arguments);
}
