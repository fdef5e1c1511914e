// A parsed JSON value needs up to 40 times the memory of its text, and copying or printing it is
// recursive. Text from a file is therefore first checked against these limits by a SAX pass.
// The functions throw `invalid_argument` errors, to which the caller adds the location.
#pragma once

#include <string_view>

#include "engine/core/dtype.h"
#include "engine/core/error.h"

namespace rung {

constexpr Index max_json_bytes = 100'000'000;
constexpr Index max_json_depth = 32;
constexpr Index max_json_values = 4'000'000;
constexpr Index max_json_keys = 1000;  // per object, since the parser's key search may be linear

void check_json_size(std::uint64_t byte_count);
// Also rejects duplicate keys, of which the parser would silently keep the last. Syntax errors are
// left for the parser to report.
void check_json_limits(std::string_view text, Index max_keys = max_json_keys);

// nlohmann::json's own conversion truncates 2.5 to 2, and is undefined for 1e300.
template <class Json>
Index parse_bounded_integer(const Json& json, std::string_view name, Index max_value = INT64_MAX) {
    if (json.is_number_integer() && json.template get<std::uint64_t>() <= std::uint64_t(max_value))
        return json.template get<Index>();
    throw make_argument_error("{} must be an integer in [0, {}], got {}", name, max_value,
                              json.is_number() ? json.dump() : json.type_name());
}

}  // namespace rung
