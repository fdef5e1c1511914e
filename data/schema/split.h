// The split that a sample belongs to, and the key that identifies its group.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace rung {

// `unused` is an unreadable image, or a duplicate of one in a later predefined split. Checkpoints
// hash these values, so their order is fixed.
enum class Split : std::uint8_t { train, validation, test, unused };

const char* to_string(Split split);

// Also accepts "val", "dev", "training" and similar names, in any letter case.
std::optional<Split> parse_split(std::string_view name);

// Equal for P7 and p7, and for 7 and 7.0.
std::string make_group_key(std::string_view cell);

}  // namespace rung
