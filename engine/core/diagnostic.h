// Typed failures. Callers add context and branch on the code, never on the text. nvcc compiles this
// header as C++20, which excludes formatting; the factories that format messages are in error.h.
#pragma once

#include <stdexcept>
#include <string>

#if __cplusplus > 202002L
#include "engine/core/format.h"
#endif

namespace rung {

enum class ErrorCode {
    invalid_argument,
    invalid_config,
    invalid_data,
    invalid_model,
    unsupported,
    out_of_memory,  // with a hint; other host allocations throw std::bad_alloc
    io,
    cancelled,
    internal,
};

struct Diagnostic {
    ErrorCode code = ErrorCode::internal;
    std::string location;  // such as "table.csv:12" or a config key; may be empty
    std::string message;   // starts in lower case, and has no final period
    std::string hint;      // sentences that tell how to correct the error; may be empty
};

// "location: message. hint"
std::string to_string(const Diagnostic& diagnostic);

class Error : public std::runtime_error {
public:
    explicit Error(Diagnostic diagnostic);

    const Diagnostic& get_diagnostic() const { return diagnostic_; }
    ErrorCode get_code() const { return diagnostic_.code; }
    // Whether the caller's input or call is the cause. The command line then exits 2, otherwise 1.
    bool is_user_error() const { return get_code() < ErrorCode::io; }

    // Each returns a modified copy. A location is prepended to the one already set.
    [[nodiscard]] Error with_location(const std::string& location) const;
    [[nodiscard]] Error with_code(ErrorCode code) const;
    [[nodiscard]] Error with_hint(std::string hint) const;
#if __cplusplus > 202002L
    template <class... Arguments>
        requires(sizeof...(Arguments) > 0)
    [[nodiscard]] Error with_hint(std::format_string<const Arguments&...> format,
                                  const Arguments&... arguments) const {
        return with_hint(format_dynamic_text(format.get(), arguments...));
    }
#endif

private:
    Diagnostic diagnostic_;
};

}  // namespace rung
