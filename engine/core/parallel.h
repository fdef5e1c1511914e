// The only code that starts threads. Callers partition their work into items by shape alone, so
// results are identical at any thread count.
#pragma once

#include "engine/core/dtype.h"

namespace rung {

// A non-owning reference to a callable. Unlike std::function, it never allocates.
template <class... Arguments>
class FunctionRef {
public:
    template <class Callable>
    FunctionRef(const Callable& callable)
        : callable_(&callable), invoke_([](const void* erased, Arguments... arguments) {
              (*static_cast<const Callable*>(erased))(arguments...);
          }) {}

    void operator()(Arguments... arguments) const { invoke_(callable_, arguments...); }

private:
    const void* callable_;
    void (*invoke_)(const void*, Arguments...);
};

using ItemFunction = FunctionRef<Index, int>;

// Calls function(item, worker) for each item in [0, item_count < 2^32), with worker in
// [0, thread_count). Any thread may run any item. The exception of the lowest item that throws is
// rethrown. A nested loop runs on one thread. All threads use the caller's floating-point mode.
void parallel_for(int thread_count, Index item_count, ItemFunction function);

// Runs `body` on this thread while workers wait for its parallel_for calls, which must pass the
// same `thread_count`. Those loops start without delay, and do not wait for idle workers.
void run_parallel_region(int thread_count, FunctionRef<> body);

}  // namespace rung
