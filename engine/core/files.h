// Reads and writes of whole files. Errors give the path and the operating system's reason.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "engine/core/tensor.h"

namespace rung {

// `path` may be a pipe.
std::string read_file(const std::filesystem::path& path);

// Maps a regular file as u8[size], copy-on-write: changes to the tensor do not modify the file.
Tensor map_file(const std::filesystem::path& path);

// Replaces the file atomically, through AtomicFileWriter.
void write_file(const std::filesystem::path& path, std::span<const std::string_view> chunks);
void write_file(const std::filesystem::path& path, std::string_view contents);

}  // namespace rung
