#include <doctest/doctest.h>

#include <atomic>
#include <limits>

#include "engine/core/error.h"
#include "engine/core/parallel.h"
#include "engine/core/random.h"

using namespace rung;

template <class T>
constexpr bool has_dtype = requires { get_dtype_of<T>(); };
static_assert(has_dtype<double> && !has_dtype<std::int8_t> && !has_dtype<Index>);

TEST_CASE("Bf16 rounds to nearest, with ties to even") {
    const auto round_to_bf16 = [](float value) { return static_cast<float>(Bf16(value)); };
    CHECK(round_to_bf16(257) == 256);
    CHECK(round_to_bf16(259) == 260);
    CHECK(round_to_bf16(257.01F) == 258);
    CHECK(std::isnan(round_to_bf16(std::numeric_limits<float>::quiet_NaN())));
}

TEST_CASE("derived random streams are uncorrelated, and next_normal has unit variance") {
    Random a = Random(0).derive_stream(1).derive_stream(2);
    Random b = Random(0).derive_stream(2).derive_stream(1);
    constexpr int sample_count = 40000;
    double variance = 0, covariance = 0;
    for (int i = 0; i < sample_count; ++i) {
        const double x = a.next_normal();
        variance += x * x / sample_count;
        covariance += x * b.next_normal() / sample_count;
    }
    CHECK(std::abs(variance - 1) < 0.03);
    CHECK(std::abs(covariance) < 0.02);
}

TEST_CASE("parallel_for runs each item once, and rethrows the lowest item's exception") {
    std::atomic<Index> total = 0;
    parallel_for(3, 100, [&](Index item, int /*worker*/) { total += item; });
    CHECK(total == 4950);
    const auto throw_from_item_7 = [](Index item, int /*worker*/) {
        if (item >= 7) throw make_internal_error("{}", item);
    };
    CHECK_THROWS_WITH(parallel_for(3, 100, throw_from_item_7), "7");
}
