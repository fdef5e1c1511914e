#include "data/codecs/image_cache.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "engine/core/error.h"
#include "engine/core/platform.h"

namespace rung {

static Buffer map_temporary_file(Index size) {
    // The default is not /tmp, which is often a tmpfs.
    const char* variable = std::getenv("TMPDIR");
    const std::string directory = variable != nullptr && *variable != '\0' ? variable : "/var/tmp";
    std::string path = directory + "/rung-images-XXXXXX";
    const int file = mkstemp(path.data());
    // Reserving the blocks makes a full disk an error here, rather than a SIGBUS later.
    int status = file < 0 || unlink(path.c_str()) != 0 ? errno : posix_fallocate(file, 0, size);
    void* pages = nullptr;
    if (status == 0) {
        pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
        if (pages == MAP_FAILED) status = errno;
    }
    if (file >= 0) close(file);
    if (status != 0) {
        throw make_config_error("cannot create an image cache of {} MB: {}",
                                ceil_div(size, 1 << 20), std::strerror(status))
            .with_location(directory)
            .with_hint("Set TMPDIR to another directory, lower data.size or raise data.memory_mb.");
    }
    return {static_cast<std::byte*>(pages), [size](std::byte* start) { munmap(start, size); }};
}

bool fits_memory_budget(Index byte_count, Index budget_mb) {
    return byte_count <= (budget_mb > 0 ? budget_mb << 20 : get_memory_limit() / 2);
}

Tensor allocate_image_cache(const TensorType& type, Index budget_mb) {
    if (fits_memory_budget(type.get_byte_count(), budget_mb)) return {type.dtype, type.shape};
    return {type, map_temporary_file(type.get_byte_count())};
}

}  // namespace rung
