// Hash tables for the loops over all rows of a table.
#pragma once

#include <tsl/robin_map.h>

#include <bit>
#include <cstdint>
#include <string_view>
#include <vector>

namespace rung {

// Faster than std::hash for keys of a few bytes.
struct ShortStringHash {
    std::size_t operator()(std::string_view text) const {
        std::uint64_t hash = 0;
        for (const unsigned char byte : text) hash = (hash + byte) * 0x9e3779b97f4a7c15U;
        return hash >> 32;
    }
};

// A long column has few distinct strings, so each is converted once. The keys must outlive the
// cache. Its iteration order is unspecified.
template <class Mapped>
struct StringCache : tsl::robin_map<std::string_view, Mapped, ShortStringHash> {
    StringCache() { this->rehash(256); }  // a sparse table has few collisions to mispredict
};

template <class Mapped>
Mapped& get_or_compute_entry(StringCache<Mapped>& cache, std::string_view key,
                             const auto& compute) {
    const auto entry = cache.find(key);
    return (entry != cache.end() ? entry : cache.emplace(key, compute()).first).value();
}

// Maps up to `size` uniformly distributed hashes to row indices, by linear probing. It stores no
// keys, which makes it four times faster than tsl::robin_map for a million rows.
class HashIndex {
public:
    explicit HashIndex(std::size_t size) : slots_(std::bit_ceil(2 * size + 1), -1) {}

    // The index i with get_hash(i) == hash, or a -1 that the caller may overwrite.
    std::int32_t& find_slot(std::uint64_t hash, const auto& get_hash) {
        for (std::size_t i = hash;; ++i) {
            std::int32_t& slot = slots_[i & (slots_.size() - 1)];
            if (slot < 0 || get_hash(slot) == hash) return slot;
        }
    }

private:
    std::vector<std::int32_t> slots_;
};

}  // namespace rung
