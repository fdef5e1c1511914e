// Helpers that collect errors and diagnostics, so that reading can continue.
#pragma once

#include <expected>

#include "data/schema/text.h"
#include "engine/core/error.h"

namespace rung {

// The result of `function`, or the user error that it throws. Other errors propagate.
auto catch_user_error(const auto& function) -> std::expected<decltype(function()), Diagnostic> {
    try {
        return function();
    } catch (const Error& error) {
        if (!error.is_user_error()) throw;
        return std::unexpected(error.get_diagnostic());
    }
}

// Appends a message unless `count` is 0. Argument 0 of `format` is the count with its `noun`.
template <class... Arguments>
void report_count(std::vector<std::string>& diagnostics, Index count, std::string_view noun,
                  std::format_string<const std::string&, const Arguments&...> format,
                  const Arguments&... arguments) {
    if (count > 0)
        diagnostics.push_back(format_text(format, format_count(count, noun), arguments...));
}

}  // namespace rung
