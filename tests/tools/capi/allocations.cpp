#include "tests/tools/capi/allocations.h"

#include <atomic>
#include <cerrno>
#include <cstdlib>

static std::atomic<long> allocations = 0;

long rung::testing::get_allocation_count() { return allocations; }

extern "C" {
#pragma GCC visibility push(default)
#if defined(RUNG_SANITIZE)
void __sanitizer_malloc_hook(const volatile void* /*block*/, size_t /*size*/) { ++allocations; }
#elif defined(__GLIBC__)
// These definitions interpose on glibc's, which remain available under the __libc_ names.
void* __libc_malloc(size_t size);
void* __libc_calloc(size_t count, size_t size);
void* __libc_realloc(void* block, size_t size);
void* __libc_memalign(size_t alignment, size_t size);

void* malloc(size_t size) noexcept { return ++allocations, __libc_malloc(size); }
void* calloc(size_t nmemb, size_t size) noexcept {
    return ++allocations, __libc_calloc(nmemb, size);
}
void* realloc(void* ptr, size_t size) noexcept { return ++allocations, __libc_realloc(ptr, size); }
void* memalign(size_t alignment, size_t size) noexcept {
    return ++allocations, __libc_memalign(alignment, size);
}
void* aligned_alloc(size_t alignment, size_t size) noexcept { return memalign(alignment, size); }
int posix_memalign(void** memptr, size_t alignment, size_t size) noexcept {
    *memptr = memalign(alignment, size);
    return *memptr != nullptr ? 0 : ENOMEM;
}
#endif
#pragma GCC visibility pop
}
