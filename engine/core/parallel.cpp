// An OpenMP loop ends in a barrier, so one preempted thread would delay each of the hundreds of
// loops in a training step. OpenMP therefore only starts the threads. The leader distributes the
// items, and a loop ends when all items are complete, whichever threads ran them.
//
// Each worker gets the same contiguous range of items in every loop, for cache locality. When its
// own queue is empty, it steals from the back of the other queues.
#include "engine/core/parallel.h"

#ifdef _OPENMP
#include <omp.h>

#include <atomic>
#include <cfenv>
#include <chrono>
#include <exception>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>
#endif

namespace rung {

#ifdef _OPENMP
namespace {

// Spinning avoids the wake-up latency. Blocking frees the core, possibly for the awaited thread.
void wait_for_change(const std::atomic<unsigned>& counter, unsigned old_value) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::microseconds(400);
    while (counter == old_value && std::chrono::steady_clock::now() < deadline) continue;
    counter.wait(old_value);
}

void increment_counter_and_notify(std::atomic<unsigned>& counter) {
    ++counter;
    counter.notify_all();
}

// The unclaimed items of one worker.
class alignas(64) WorkQueue {
public:
    void assign_range(Index first, Index end) {
        range_ = Range{static_cast<std::uint32_t>(first), static_cast<std::uint32_t>(end)};
    }

    std::optional<Index> pop_item(bool from_front) {
        for (Range range = range_; range.first < range.end;) {
            const Range rest =
                from_front ? Range{range.first + 1, range.end} : Range{range.first, range.end - 1};
            if (range_.compare_exchange_weak(range, rest))
                return from_front ? range.first : rest.end;
        }
        return std::nullopt;
    }

private:
    struct alignas(8) Range {
        std::uint32_t first, end;
    };
    std::atomic<Range> range_ = Range{0, 0};
};

// A thread leads one region at a time, and reuses the queues, so later regions do not allocate.
WorkQueue* get_empty_queues(int count) {
    thread_local std::vector<WorkQueue> queues;
    if (std::ssize(queues) < count) queues = std::vector<WorkQueue>(count);
    return queues.data();
}

class ParallelRegion {
public:
    explicit ParallelRegion(int size) : size_(size), queues_(get_empty_queues(size)) {}

    bool can_run_loop(int threads) const { return threads == size_ && function_ == nullptr; }

    void run_loop(Index count, const ItemFunction& function) {
        const unsigned previous_count = finished_loops_;
        function_ = &function;
        pending_items_ = count;
        failed_item_ = count;
        for (int worker = 0; worker < size_; ++worker) {
            queues_[worker].assign_range(ceil_div(count * worker, size_),
                                         ceil_div(count * (worker + 1), size_));
        }
        increment_counter_and_notify(generation_);
        drain_queues(0);
        wait_for_change(finished_loops_, previous_count);
        function_ = nullptr;
        if (exception_) std::rethrow_exception(std::exchange(exception_, nullptr));
    }

    void run_worker(int worker) {
        for (unsigned generation = generation_; !is_stopped_; generation = generation_) {
            drain_queues(worker);
            wait_for_change(generation_, generation);
        }
    }

    void stop_workers() {
        is_stopped_ = true;
        increment_counter_and_notify(generation_);
    }

private:
    void drain_queues(int worker) {
        Index completed = 0;
        for (int offset = 0; offset < size_; ++offset) {
            WorkQueue& queue = queues_[(worker + offset) % size_];
            for (; const std::optional<Index> item = queue.pop_item(offset == 0); ++completed)
                run_work_item(*item, worker);
        }
        if (completed > 0 && (pending_items_ -= completed) == 0)
            increment_counter_and_notify(finished_loops_);
    }

    void run_work_item(Index item, int worker) {
        if (item > failed_item_) return;
        try {
            (*function_)(item, worker);
        } catch (...) {
            const std::scoped_lock lock(exception_mutex_);
            if (item > failed_item_) return;
            failed_item_ = item;
            exception_ = std::current_exception();
        }
    }

    const int size_;
    const ItemFunction* function_ = nullptr;
    WorkQueue* const queues_;
    std::atomic<Index> failed_item_ = 0;
    std::atomic<unsigned> generation_ = 0;
    std::atomic<bool> is_stopped_ = false;
    alignas(64) std::atomic<Index> pending_items_ = 0;
    std::atomic<unsigned> finished_loops_ = 0;
    std::mutex exception_mutex_;
    std::exception_ptr exception_;
};

thread_local ParallelRegion* current_region = nullptr;

}  // namespace

void run_parallel_region(int thread_count, FunctionRef<> body) {
    if (thread_count <= 1 || current_region != nullptr) return body();
    ParallelRegion region(thread_count);
    std::exception_ptr exception;
    std::fenv_t leader_environment;
    std::fegetenv(&leader_environment);
#pragma omp parallel num_threads(thread_count)
    {
        current_region = &region;
        if (omp_get_thread_num() == 0) {
            try {
                body();
            } catch (...) {
                exception = std::current_exception();
            }
            region.stop_workers();
        } else {
            std::fenv_t saved_environment;
            std::fegetenv(&saved_environment);
            std::fesetenv(&leader_environment);
            region.run_worker(omp_get_thread_num());
            std::fesetenv(&saved_environment);
        }
        current_region = nullptr;
    }
    if (exception) std::rethrow_exception(exception);
}
#else
void run_parallel_region(int /*thread_count*/, FunctionRef<> body) { body(); }
#endif

void parallel_for([[maybe_unused]] int thread_count, Index item_count, ItemFunction function) {
#ifdef _OPENMP
    const bool is_available = !current_region || current_region->can_run_loop(thread_count);
    if (thread_count > 1 && item_count > 1 && is_available) {
        return run_parallel_region(thread_count,
                                   [&] { current_region->run_loop(item_count, function); });
    }
#endif
    for (Index item = 0; item < item_count; ++item) function(item, 0);
}

}  // namespace rung
