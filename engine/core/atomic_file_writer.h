// Crash-safe writes. A file is written under a temporary name, synced and renamed, so its path
// always refers to either the old file or the complete new one.
//
// A path that cannot be opened is an `invalid_argument` error. A later failure, such as a full
// disk, is an `io` error. Both give the path and the operating system's reason.
#pragma once

#include <filesystem>
#include <string_view>

namespace rung {

// The extension of the temporary file, which remains if the process is killed.
inline constexpr char partial_extension[] = ".partial";

class AtomicFileWriter {
public:
    // Follows a symbolic link. A device or a pipe is written in place.
    explicit AtomicFileWriter(std::filesystem::path path);
    // Without a call to `commit`, the old file is unchanged.
    ~AtomicFileWriter();
    AtomicFileWriter(const AtomicFileWriter&) = delete;
    AtomicFileWriter& operator=(const AtomicFileWriter&) = delete;

    // Unbuffered, so `bytes` should be large.
    void write_bytes(std::string_view bytes);
    void commit();

private:
    std::filesystem::path path_;
    std::filesystem::path target_path_;
    std::filesystem::path temporary_path_;  // empty when writing in place
    int descriptor_ = -1;
};

void make_directory(const std::filesystem::path& directory);
// Renames a file or a directory. The new name is durable once its parent directory is synced.
void move_file(const std::filesystem::path& from, const std::filesystem::path& to);
void sync_directory(const std::filesystem::path& directory);

}  // namespace rung
