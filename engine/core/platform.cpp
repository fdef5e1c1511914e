#include "engine/core/platform.h"

#include <sched.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

namespace rung {
namespace {

// The minimum limit of a cgroup and its ancestors. In a container, `group` may be a host path of
// which only the root exists. An unlimited cgroup has "max", which fails to parse as a number.
Index read_min_limit(const std::string& mount_point, std::string group, const char* file) {
    for (Index minimum = INT64_MAX, limit = 0;; group.erase(group.rfind('/'))) {
        std::ifstream stream(mount_point + group + '/' + file);
        if (stream >> limit) minimum = std::min(minimum, limit);
        if (!group.contains('/')) return minimum;
    }
}

Index get_resource_limit(int resource) {
    rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
    getrlimit(resource, &limit);
    return static_cast<Index>(std::min<rlim_t>(limit.rlim_cur, INT64_MAX));
}

Index get_resident_limit() {
    const Index physical = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    return std::min(physical, get_cgroup_memory_limit("/proc/self/cgroup", "/sys/fs/cgroup"));
}

}  // namespace

void advise_huge_pages([[maybe_unused]] void* block, [[maybe_unused]] Index byte_count) {
#ifdef __linux__
    madvise(block, byte_count / huge_page_bytes * huge_page_bytes, MADV_HUGEPAGE);
#endif
}

int get_available_core_count() {
    Index core_count = sysconf(_SC_NPROCESSORS_ONLN);
#ifdef __linux__
    cpu_set_t mask;
    if (sched_getaffinity(0, sizeof mask, &mask) == 0) core_count = CPU_COUNT(&mask);
#endif
    // Without a quota, the file starts with "max", which fails to parse as a number.
    if (Index quota = 0, period = 0; std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period) {
        core_count = std::min(core_count, ceil_div(quota, period));
    }
    return static_cast<int>(core_count);
}

// Each line is number:controllers:path. Version 2 has one hierarchy, and lists no controllers.
Index get_cgroup_memory_limit(const std::string& cgroup_file, const std::string& mount_point) {
    Index minimum = INT64_MAX;
    std::ifstream groups(cgroup_file);
    for (std::string line; std::getline(groups, line);) {
        const std::string group = line.substr(line.find(':', line.find(':') + 1) + 1);
        if (line.starts_with("0::")) {
            minimum = std::min(minimum, read_min_limit(mount_point, group, "memory.max"));
        } else if (line.contains(":memory:")) {
            minimum = std::min(
                minimum, read_min_limit(mount_point + "/memory", group, "memory.limit_in_bytes"));
        }
    }
    return minimum;
}

Index get_memory_limit() {
    return std::min(
        {get_resident_limit(), get_resource_limit(RLIMIT_AS), get_resource_limit(RLIMIT_DATA)});
}

// File-backed pages are excluded, since the kernel can evict them.
Index get_free_memory() {
    Index total_pages = 0, resident_pages = 0, file_pages = 0;
    std::ifstream("/proc/self/statm") >> total_pages >> resident_pages >> file_pages;
    return get_resident_limit() - (resident_pages - file_pages) * sysconf(_SC_PAGESIZE);
}

Index get_peak_resident_bytes() {
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
#ifdef __APPLE__
    return usage.ru_maxrss;
#else
    return usage.ru_maxrss * 1024;
#endif
}

std::string get_cpu_name() {
    std::ifstream info("/proc/cpuinfo");
    for (std::string line; std::getline(info, line);) {
        if (line.starts_with("model name")) return line.substr(line.find(':') + 2);
    }
    return "unknown CPU";
}

}  // namespace rung
