#include "engine/io/checksum.h"

#define XXH_INLINE_ALL  // header-only, so there is no library to link
#include <xxhash.h>

#include "engine/core/format.h"

namespace rung {

std::string compute_checksum(std::span<const std::string_view> chunks) {
    XXH3_state_t state{};
    XXH3_64bits_reset(&state);
    for (const std::string_view chunk : chunks) {
        XXH3_64bits_update(&state, chunk.data(), chunk.size());
    }
    return format_text("{:016x}", XXH3_64bits_digest(&state));
}

}  // namespace rung
