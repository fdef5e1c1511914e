// The safetensors format: an 8-byte length, a JSON header of that length, and the tensor data.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "engine/core/tensor.h"

namespace rung {

using StateDict = std::map<std::string, Tensor>;

struct TensorFile {
    StateDict tensors;
    std::map<std::string, std::string> metadata;
    // The type, as in "I64[]", of each stored tensor that is absent from `tensors` because the
    // engine lacks its dtype or rank. PyTorch's batch counters are an example. Set only by reading.
    std::map<std::string, std::string> unsupported_tensors;
};

// The tensors point into the mapped file; F16 is converted to f32. A corrupt file is an
// `invalid_model` error.
TensorFile read_safetensors(const std::filesystem::path& path);
// Reads a file that is in memory as u8[size]. `name` is the location in errors.
TensorFile read_safetensors(const Tensor& bytes, const std::string& name);

// `half` stores f32 tensors of rank 2 or more as F16, unless a value would overflow. Vectors, such
// as biases and statistics, are small and keep their precision.
enum class WeightPrecision { exact, half };

// If the metadata has this key, write_safetensors sets its value to a checksum of all other bytes.
inline constexpr char checksum_key[] = "checksum";

// Whether the file in `bytes`, u8[size], has such a checksum and it matches.
bool verify_checksum(const Tensor& bytes);

// The output is deterministic, and the file is replaced atomically.
void write_safetensors(const std::filesystem::path& path, const TensorFile& file,
                       WeightPrecision precision = WeightPrecision::exact);

}  // namespace rung
