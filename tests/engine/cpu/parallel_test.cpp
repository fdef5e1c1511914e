#include "engine/core/parallel.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <chrono>
#include <stdexcept>
#include <thread>
#include <vector>

namespace rung {
namespace {

constexpr int threads = 3;

// Prevents one thread from running both items of a loop, unless it is the only thread.
void wait_at_barrier(std::atomic<int>& arrived) {
    ++arrived;
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(2);
    while (arrived < 2 && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
}

TEST_CASE("a parallel region runs each item of each loop once, and no worker runs two at a time") {
    std::atomic<int> errors = 0;
    run_parallel_region(threads, [&] {
        for (Index loop = 0; loop < 2000; ++loop) {
            // A loop of one item runs inline, and would leave the workers to the inner loop.
            std::vector<std::atomic<int>> run_counts(2 + loop % 23), busy(threads);
            parallel_for(threads, std::ssize(run_counts), [&](Index item, int worker) {
                errors += busy.at(worker)++;
                parallel_for(threads, 2, [&](Index, int inner) { run_counts[item] += 1 + inner; });
                --busy[worker];
            });
            errors += std::ranges::count_if(run_counts, [](auto& count) { return count != 2; });
        }
    });
    CHECK(errors == 0);
}

TEST_CASE("the exception of the lowest item propagates, and the parallel region stays usable") {
    run_parallel_region(threads, [&] {
        const auto throw_on_item = [](Index item, int) {
            if (item % 10 == 7) throw std::runtime_error(std::to_string(item));
        };
        CHECK_THROWS_WITH(parallel_for(threads, 100, throw_on_item), "7");
        std::atomic<Index> total = 0;
        parallel_for(threads, 100, [&](Index item, int) { total += item; });
        CHECK(total == 4950);
    });
    CHECK_THROWS_WITH(run_parallel_region(threads, [] { throw std::runtime_error("body"); }),
                      "body");
}

TEST_CASE("workers inherit the caller's floating-point mode") {
    for (const int mode : {FE_UPWARD, FE_TONEAREST}) {
        std::fesetround(mode);
        std::atomic<int> arrived = 0, in_mode = 0;
        parallel_for(2, 2, [&](Index, int) {
            wait_at_barrier(arrived);
            in_mode += std::fegetround() == mode;
        });
        CHECK(in_mode == 2);
    }
}

}  // namespace
}  // namespace rung
