// System queries and memory advice that POSIX does not cover.
#pragma once

#include <string>

#include "engine/core/dtype.h"

namespace rung {

constexpr Index huge_page_bytes = Index{2} << 20;

// Large tensors are accessed with long strides, which cause TLB misses on small pages.
void advise_huge_pages(void* block, Index byte_count);

// The number of cores that the affinity mask and the cgroup's CPU quota allow.
int get_available_core_count();

// The minimum of physical memory and the limits of the cgroup (container or job) and `ulimit`.
Index get_memory_limit();

// The bytes that this process can still touch before the OOM killer ends it. `ulimit` is ignored,
// since exceeding it only makes an allocation fail.
Index get_free_memory();

// Supports cgroups v1 and v2. The paths are parameters so that tests can replace them.
Index get_cgroup_memory_limit(const std::string& cgroup_file, const std::string& mount_point);

Index get_peak_resident_bytes();

std::string get_cpu_name();

}  // namespace rung
