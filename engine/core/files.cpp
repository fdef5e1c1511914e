#include "engine/core/files.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <utility>

#include "engine/core/atomic_file_writer.h"
#include "engine/core/error.h"

namespace rung {
namespace {

namespace fs = std::filesystem;
using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

[[noreturn]] void throw_read_error(const fs::path& path) {
    throw make_argument_error("cannot read the file: {}", std::strerror(errno))
        .with_location(path)
        .with_hint("Check the path and its permissions.");
}

[[noreturn]] void throw_write_error(const fs::path& path) {
    throw make_io_error("cannot write the file: {}", std::strerror(errno))
        .with_location(path)
        .with_hint("Check the disk and its free space, then retry.");
}

File open_input_file(const fs::path& path) {
    File file(std::fopen(path.c_str(), "rb"), std::fclose);
    if (!file) throw_read_error(path);
    return file;
}

}  // namespace

std::string read_file(const fs::path& path) {
    const File file = open_input_file(path);
    std::string contents;
    if (fs::is_regular_file(path)) contents.reserve(fs::file_size(path));
    char block[1 << 16];
    while (const std::size_t size = std::fread(block, 1, sizeof block, file.get())) {
        contents.append(block, size);
    }
    if (std::ferror(file.get()) != 0) throw_read_error(path);
    return contents;
}

Tensor map_file(const fs::path& path) {
    const File file = open_input_file(path);
    if (!fs::is_regular_file(path)) {
        throw make_argument_error("expected a regular file, got a directory, pipe or device")
            .with_location(path);
    }
    const auto size = static_cast<Index>(fs::file_size(path));
    if (size == 0) return {DType::u8, {0}};
    void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE,
                       fileno(file.get()), 0);
    if (pages == MAP_FAILED) throw_read_error(path);
    const auto unmap_pages = [size](std::byte* start) { munmap(start, size); };
    return {{DType::u8, {size}}, Buffer(static_cast<std::byte*>(pages), unmap_pages)};
}

AtomicFileWriter::AtomicFileWriter(fs::path path) : path_(std::move(path)) {
    struct stat status{};
    const bool exists = stat(path_.c_str(), &status) == 0;
    // A rename would replace a device, a pipe or a symbolic link instead of writing to it.
    if (exists && !S_ISREG(status.st_mode)) {
        descriptor_ = open(path_.c_str(), O_WRONLY | O_CLOEXEC);
    } else {
        target_path_ = exists && fs::is_symlink(path_) ? fs::canonical(path_) : path_;
        temporary_path_ = format_text("{}.{}{}", target_path_.c_str(), getpid(), partial_extension);
        // An existing file keeps its permissions.
        const mode_t mode = exists ? status.st_mode & 0777 : 0666;
        unlink(temporary_path_.c_str());
        descriptor_ = open(temporary_path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    }
    if (descriptor_ >= 0) return;
    throw make_argument_error("cannot write the file: {}", std::strerror(errno))
        .with_location(path_)
        .with_hint("Check that its directory exists, is writable and has free space.");
}

AtomicFileWriter::~AtomicFileWriter() {
    if (descriptor_ >= 0) close(descriptor_);
    if (!temporary_path_.empty()) unlink(temporary_path_.c_str());
}

void AtomicFileWriter::write_bytes(std::string_view bytes) {
    while (!bytes.empty()) {
        const ssize_t written = write(descriptor_, bytes.data(), bytes.size());
        if (written < 0 && errno != EINTR) throw_write_error(path_);
        if (written > 0) bytes.remove_prefix(written);
    }
}

void AtomicFileWriter::commit() {
    if (!temporary_path_.empty() && fsync(descriptor_) != 0) throw_write_error(path_);
    if (close(std::exchange(descriptor_, -1)) != 0) throw_write_error(path_);
    if (temporary_path_.empty()) return;
    move_file(temporary_path_, target_path_);
    temporary_path_.clear();
    sync_directory(target_path_.parent_path());
}

void make_directory(const fs::path& directory) {
    if (mkdir(directory.c_str(), 0777) != 0) throw_write_error(directory);
}

void move_file(const fs::path& from, const fs::path& to) {
    if (std::rename(from.c_str(), to.c_str()) != 0) throw_write_error(to);
}

void sync_directory(const fs::path& directory) {
    const fs::path path = directory.empty() ? "." : directory;
    const std::unique_ptr<DIR, int (*)(DIR*)> entries(opendir(path.c_str()), closedir);
    // A directory may be writable but not readable, and some file systems cannot sync one.
    if (entries && fsync(dirfd(entries.get())) != 0 && errno != EINVAL) throw_write_error(path);
}

void write_file(const fs::path& path, std::span<const std::string_view> chunks) {
    AtomicFileWriter writer(path);
    for (const std::string_view chunk : chunks) writer.write_bytes(chunk);
    writer.commit();
}

void write_file(const fs::path& path, std::string_view contents) {
    write_file(path, std::span(&contents, 1));
}

}  // namespace rung
