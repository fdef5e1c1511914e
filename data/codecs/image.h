// An image is a u8 or u16 tensor [height, width, 1 or 3].
#pragma once

#include <algorithm>
#include <bit>
#include <string_view>

#include "engine/core/tensor.h"

namespace rung {

struct ImageSize {
    Index width = 224;
    Index height = 224;

    bool operator==(const ImageSize&) const = default;
};

constexpr Index max_image_pixels = 250'000'000;
constexpr Index max_image_side = 65535;
constexpr Index max_network_side = 4096;

inline std::string_view as_byte_view(const Tensor& tensor) {
    return {reinterpret_cast<const char*>(tensor.data()), std::size_t(tensor.get_byte_count())};
}

// Returns the smallest 2^b - 1 that is at least `max_value`.
inline int compute_white_level(int max_value) {
    return static_cast<int>(std::bit_ceil(static_cast<unsigned>(std::max(max_value, 1)) + 1)) - 1;
}

}  // namespace rung
