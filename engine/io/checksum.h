// XXH3, a 64-bit hash that runs at memory bandwidth. It detects corruption, not tampering.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace rung {

constexpr std::size_t checksum_digits = 16;

// Returns the hash of the concatenated chunks, in hexadecimal.
std::string compute_checksum(std::span<const std::string_view> chunks);

}  // namespace rung
