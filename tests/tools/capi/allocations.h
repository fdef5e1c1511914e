// Counts the heap allocations of the whole process, in any thread or library.
#pragma once

namespace rung::testing {

long get_allocation_count();

}  // namespace rung::testing
