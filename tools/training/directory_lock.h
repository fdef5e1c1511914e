// Creates a directory, verifies that it is writable, and locks it against other processes.
#pragma once

#include <filesystem>

namespace rung {

class DirectoryLock {
public:
    // Throws RunDirectoryError if `directory` is read-only, full or already locked.
    explicit DirectoryLock(const std::filesystem::path& directory);
    // Removes the directory if the constructor created it and it is still empty.
    ~DirectoryLock();
    DirectoryLock(const DirectoryLock&) = delete;
    DirectoryLock& operator=(const DirectoryLock&) = delete;

private:
    DirectoryLock() = default;

    std::filesystem::path directory_;
    bool is_new_directory_ = false;
    int fd_ = -1;
};

}  // namespace rung
