// A factory of Error for each ErrorCode, with std::format's syntax:
//
//     throw make_data_error("expected {} columns, got {}", expected_count, actual_count)
//         .with_location(path)
//         .with_hint("Set data.delimiter.");
#pragma once

#include "engine/core/diagnostic.h"
#include "engine/core/format.h"

namespace rung {

struct ErrorFactory {
    ErrorCode code;

    template <class... Arguments>
    [[nodiscard, gnu::cold]] Error operator()(std::format_string<const Arguments&...> format,
                                              const Arguments&... arguments) const {
        return Error({.code = code, .message = format_dynamic_text(format.get(), arguments...)});
    }
};

inline constexpr ErrorFactory make_argument_error{ErrorCode::invalid_argument};
inline constexpr ErrorFactory make_config_error{ErrorCode::invalid_config};
inline constexpr ErrorFactory make_data_error{ErrorCode::invalid_data};
inline constexpr ErrorFactory make_model_error{ErrorCode::invalid_model};
inline constexpr ErrorFactory make_unsupported_error{ErrorCode::unsupported};
inline constexpr ErrorFactory make_memory_error{ErrorCode::out_of_memory};
inline constexpr ErrorFactory make_io_error{ErrorCode::io};
inline constexpr ErrorFactory make_internal_error{ErrorCode::internal};

}  // namespace rung
