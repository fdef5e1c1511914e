// The lock is on a file, since over NFS a lock on a directory is local to one machine. The kernel
// releases it when the process exits, so a stale lock file has no effect.
#include "tools/training/directory_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <utility>

#include "tools/training/run_directory_error.h"

namespace rung {
namespace {

namespace fs = std::filesystem;

constexpr char lock_file_name[] = ".lock";

// The previous owner unlinks the file, possibly after `descriptor` was opened.
bool is_same_file(int descriptor, const fs::path& path) {
    struct stat opened{}, linked{};
    return fstat(descriptor, &opened) == 0 && stat(path.c_str(), &linked) == 0 &&
           opened.st_ino == linked.st_ino;
}

}  // namespace

// After the delegated constructor has returned, an exception runs the destructor.
DirectoryLock::DirectoryLock(const fs::path& directory) : DirectoryLock() {
    directory_ = directory;
    const auto throw_write_error = [&](const std::string& reason) {
        throw RunDirectoryError("cannot write to directory " + directory_.string() + ": " + reason,
                                "Make it writable");
    };
    std::error_code error;
    is_new_directory_ = fs::create_directories(directory_, error);
    if (error) throw_write_error(error.message());

    const fs::path path = directory_ / lock_file_name;
    fd_ = open(path.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
    if (fd_ < 0) throw_write_error(std::strerror(errno));
    // Other errors are ignored, since some network file systems do not support locks.
    const bool is_locked = flock(fd_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    if (is_locked || !is_same_file(fd_, path)) {
        close(std::exchange(fd_, -1));
        is_new_directory_ = false;
        throw RunDirectoryError(directory_.string() + " is locked by another rung process",
                                "Wait for it to exit");
    }
    // Creating an empty file can succeed on a full disk, so write one byte.
    if (write(fd_, "\n", 1) != 1 || fsync(fd_) != 0) throw_write_error(std::strerror(errno));
}

DirectoryLock::~DirectoryLock() {
    if (fd_ >= 0) {
        unlink((directory_ / lock_file_name).c_str());
        close(fd_);
    }
    if (is_new_directory_) rmdir(directory_.c_str());
}

}  // namespace rung
