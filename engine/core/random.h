// Counter-based random numbers: value n of a stream is a hash of the stream's key and n. Streams
// are derived by name or number, as in Random(seed).derive_stream("augment").derive_stream(epoch),
// so no result depends on the order in which threads, ranks or devices sample.
#pragma once

#include <cmath>
#include <span>
#include <string_view>
#include <utility>

#include "engine/core/dtype.h"

namespace rung {

class Random {
public:
    RUNG_HOST_DEVICE explicit Random(std::uint64_t seed) : key_(mix_bits(seed)) {}

    RUNG_HOST_DEVICE Random derive_stream(std::uint64_t number) const {
        return Random(key_ ^ mix_bits(~number));
    }

    Random derive_stream(std::string_view name) const {
        Random derived = *this;
        for (const std::uint8_t byte : name) derived = derived.derive_stream(byte);
        return derived;
    }

    RUNG_HOST_DEVICE std::uint64_t next_uint64() {
        return mix_bits(key_ + golden_ratio * counter_++);
    }

    // In [0, 1).
    RUNG_HOST_DEVICE double uniform() { return static_cast<double>(next_uint64() >> 11) * 0x1p-53; }
    double uniform(double low, double high) { return low + (high - low) * uniform(); }
    // In [0, limit). The modulo bias is limit / 2^64.
    Index next_index(Index limit) { return static_cast<Index>(next_uint64() % limit); }

    // The Box-Muller transform.
    double next_normal() {
        const double radius = std::sqrt(-2 * std::log(1 - uniform()));
        return radius * std::cos(2 * M_PI * uniform());
    }

    // The permutation of std::shuffle differs between standard libraries.
    template <class T>
    void shuffle(std::span<T> items) {
        for (Index i = std::ssize(items); i > 1; --i) std::swap(items[i - 1], items[next_index(i)]);
    }

private:
    static constexpr std::uint64_t golden_ratio = 0x9e3779b97f4a7c15U;

    // SplitMix64's output function (Steele, Lea and Flood, 2014).
    RUNG_HOST_DEVICE static std::uint64_t mix_bits(std::uint64_t z) {
        z += golden_ratio;
        z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9U;
        z = (z ^ (z >> 27)) * 0x94d049bb133111ebU;
        return z ^ (z >> 31);
    }

    std::uint64_t key_;
    std::uint64_t counter_ = 0;
};

}  // namespace rung
