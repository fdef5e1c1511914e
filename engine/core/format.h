// std::format's syntax and compile-time checks over one out-of-line std::vformat. Calling
// std::format directly would instantiate all of its formatters in every source file.
#pragma once

#include <concepts>
#include <cstdio>
#include <format>
#include <string>

namespace rung {
namespace detail {

// With an empty format specification, this prints the shortest digits that round-trip, in fixed
// notation for 0 and for magnitudes in [1e-4, 1e16). Stored class names depend on that spelling.
template <std::floating_point T>
struct FormattedReal {
    T value;
};

template <class T>
const T& wrap_argument(const T& value) {
    return value;
}
inline FormattedReal<float> wrap_argument(const float& value) { return {value}; }
inline FormattedReal<double> wrap_argument(const double& value) { return {value}; }

std::string format_arguments(std::string_view format, std::format_args arguments);

}  // namespace detail

// For a format string that is known only at run time. A mismatch throws std::format_error.
template <class... Arguments>
std::string format_dynamic_text(std::string_view format, const Arguments&... arguments) {
    return [format](const auto&... wrapped) {
        return detail::format_arguments(format, std::make_format_args(wrapped...));
    }(detail::wrap_argument(arguments)...);
}

template <class... Arguments>
std::string format_text(std::format_string<const Arguments&...> format,
                        const Arguments&... arguments) {
    return format_dynamic_text(format.get(), arguments...);
}

template <class... Arguments>
void print_text(std::format_string<const Arguments&...> format, const Arguments&... arguments) {
    std::fputs(format_dynamic_text(format.get(), arguments...).c_str(), stdout);
}

}  // namespace rung

template <std::floating_point T>
struct std::formatter<rung::detail::FormattedReal<T>> {
    format_parse_context::iterator parse(format_parse_context& context);
    format_context::iterator format(rung::detail::FormattedReal<T> real,
                                    format_context& context) const;

    formatter<T> standard_formatter;
    bool has_specification = false;
};
