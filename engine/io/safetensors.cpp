#include "engine/io/safetensors.h"

#include <bit>
#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include "engine/core/error.h"
#include "engine/core/files.h"
#include "engine/core/json_checks.h"
#include "engine/io/checksum.h"

namespace rung {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

using Json = nlohmann::json;
using Half = _Float16;  // std::float16_t, which Clang does not define
using ByteRange = std::pair<Index, Index>;

constexpr Index length_bytes = 8;
constexpr Index max_tensors = 200'000;
constexpr float max_half = 65504;
constexpr const char* metadata_key = "__metadata__";
constexpr std::string_view dtype_names[] = {"U8", "U16", "I32", "BF16", "F32", "F64"};  // by DType

// Without F16C, each conversion is a library call, so all 2^16 results are cached.
Tensor convert_from_half(const Tensor& halves) {
    static const std::vector<float> table = [] {
        std::vector<float> values(1 << 16);
        for (std::uint16_t bits = 0; float& value : values) value = std::bit_cast<Half>(bits++);
        return values;
    }();
    Tensor result(DType::f32, halves.get_shape());
    std::ranges::transform(halves.values<std::uint16_t>(), result.values<float>().begin(),
                           [](std::uint16_t bits) { return table[bits]; });
    return result;
}

bool is_storable_as_half(const Tensor& tensor) {
    return tensor.get_dtype() == DType::f32 && tensor.get_shape().get_rank() > 1 &&
           std::ranges::all_of(tensor.values<float>(),
                               [](float value) { return std::abs(value) <= max_half; });
}

// The scaling first rounds values that are subnormal in F16 to multiples of 2^-37. That decides
// near-ties, so it is part of the stored bits.
[[gnu::always_inline]] inline void round_to_half(std::span<float> input, Half* output) {
    for (const float value : input) *output++ = static_cast<Half>(value * 0x1p-112F * 0x1p112F);
}

#ifdef __x86_64__
[[gnu::target("f16c"), gnu::flatten]] void round_to_half_f16c(std::span<float> input,
                                                              Half* output) {
    round_to_half(input, output);
}
#endif

Tensor convert_to_half(const Tensor& floats) {
    Tensor result(DType::u16, floats.get_shape());
    Half* output = result.elements().get_pointer<Half>();
#ifdef __x86_64__
    if (__builtin_cpu_supports("f16c")) {
        round_to_half_f16c(floats.values<float>(), output);
        return result;
    }
#endif
    round_to_half(floats.values<float>(), output);
    return result;
}

ByteRange parse_byte_range(const Json& entry) {
    const Json& offsets = entry.at("data_offsets");
    if (offsets.size() != 2) {
        throw make_model_error("data_offsets has {} elements, expected 2", offsets.size());
    }
    return {parse_bounded_integer(offsets.at(0), "data_offsets[0]"),
            parse_bounded_integer(offsets.at(1), "data_offsets[1]")};
}

// The format allows no gap and no overlap. Overlapping tensors would let a small file request an
// unbounded amount of memory.
void check_byte_ranges(std::vector<ByteRange> ranges, Index data_bytes) {
    std::ranges::sort(ranges);
    Index offset = 0;
    for (const auto& [begin, end] : ranges) {
        if (begin != offset || end < begin) {
            throw make_model_error(
                "data_offsets [{}, {}] overlap or leave a gap; expected a range that starts at {}",
                begin, end, offset);
        }
        offset = end;
    }
    if (offset == data_bytes) return;
    throw make_model_error("{}: the data section has {} bytes, expected {}",
                           offset > data_bytes ? "truncated" : "trailing bytes", data_bytes,
                           offset);
}

// Adds an entry to file.tensors or file.unsupported_tensors. `data` is all that follows the header.
void read_tensor(const std::string& name, const Json& entry, const Tensor& data, TensorFile& file) {
    const auto [begin, end] = parse_byte_range(entry);
    std::vector<Index> sizes;
    for (const Json& size : entry.at("shape").get_ref<const Json::array_t&>()) {
        sizes.push_back(parse_bounded_integer(size, "a dimension"));
    }
    const auto dtype_name = entry.at("dtype").get<std::string>();
    const bool is_half = dtype_name == "F16";
    const auto* match = std::ranges::find(dtype_names, is_half ? "U16" : dtype_name);
    if (match == std::end(dtype_names) || sizes.size() > Shape::max_rank) {
        file.unsupported_tensors[name] = dtype_name + format_dimensions(sizes);
        return;
    }
    const TensorType type{static_cast<DType>(match - dtype_names), Shape(sizes)};
    // A dimension of 0 must not mask an overflow in the product of the others.
    Index bound = sizeof(double);
    bool overflows = false;
    for (const Index size : sizes) {
        overflows |= __builtin_mul_overflow(bound, std::max<Index>(size, 1), &bound);
    }
    if (overflows || type.get_byte_count() != end - begin) {
        throw make_model_error(
            "tensor {} has {} bytes, expected {} for its shape {}", Json(name).dump(), end - begin,
            overflows ? "more than INT64_MAX" : std::to_string(type.get_byte_count()),
            type.shape.to_string());
    }
    Tensor tensor(type, data.slice_rows(begin, end - begin).get_buffer());
    // The format does not guarantee alignment.
    if (reinterpret_cast<std::uintptr_t>(tensor.data()) % get_element_size(type.dtype) != 0) {
        tensor = tensor.clone();
    }
    file.tensors[name] = is_half ? convert_from_half(tensor) : tensor;
}

TensorFile parse_file(const Tensor& bytes) try {
    const Index size = bytes.get_element_count();
    if (size <= length_bytes)
        throw make_model_error("the file has {} bytes, expected more than {}", size, length_bytes);
    std::uint64_t header_bytes = 0;
    std::memcpy(&header_bytes, bytes.data(), length_bytes);
    const char* header = bytes.elements().get_pointer<char>() + length_bytes;
    if (header[0] != '{')
        throw make_model_error(
            "the byte at offset {} is {:#04x}, expected the '{{' of a JSON header", length_bytes,
            static_cast<unsigned char>(header[0]));
    check_json_size(header_bytes);
    const Index data_offset = length_bytes + static_cast<Index>(header_bytes);
    if (data_offset > size) {
        throw make_model_error("truncated: {} bytes, but the header needs {}", size, data_offset);
    }

    check_json_limits({header, header_bytes}, max_tensors);
    Json entries = Json::parse(header, header + header_bytes);
    TensorFile file;
    if (const Json& metadata = entries[metadata_key]; !metadata.is_null()) {
        metadata.get_to(file.metadata);
    }
    entries.erase(metadata_key);

    const Tensor data = bytes.slice_rows(data_offset, size - data_offset);
    std::vector<ByteRange> ranges;
    for (const Json& entry : entries) ranges.push_back(parse_byte_range(entry));
    check_byte_ranges(std::move(ranges), data.get_element_count());
    for (const auto& entry : entries.items()) read_tensor(entry.key(), entry.value(), data, file);
    return file;
} catch (const Json::exception&) {
    throw make_model_error(
        "the JSON header is malformed; expected dtype, shape and data_offsets per tensor");
}

// The offset of the checksum's digits, or npos. Inside any other value, the quotes are escaped.
std::size_t find_checksum_offset(std::string_view text) {
    const std::string prefix = format_text(R"("{}":")", checksum_key);
    const std::size_t start = text.find(prefix);
    const bool fits = start != text.npos && start + prefix.size() + checksum_digits <= text.size();
    return fits ? start + prefix.size() : text.npos;
}

// `chunks` are the header's length, the header and the tensors.
void write_checksum(std::string& header, std::vector<std::string_view> chunks) {
    const std::size_t offset = find_checksum_offset(header);
    chunks.insert(chunks.begin() + 2, chunks[1].substr(offset + checksum_digits));
    chunks[1] = chunks[1].substr(0, offset);
    compute_checksum(chunks).copy(&header[offset], checksum_digits);
}

}  // namespace

TensorFile read_safetensors(const std::filesystem::path& path) {
    return read_safetensors(map_file(path), path.string());
}

TensorFile read_safetensors(const Tensor& bytes, const std::string& name) try {
    return parse_file(bytes);
} catch (const Error& error) {
    throw make_model_error("invalid safetensors file: {}", error.get_diagnostic().message)
        .with_location(name)
        .with_hint("If the file is incomplete, copy or download it again.");
}

bool verify_checksum(const Tensor& bytes) {
    const std::string_view file(bytes.elements().get_pointer<char>(), bytes.get_element_count());
    const std::size_t offset = find_checksum_offset(file);
    if (offset == file.npos) return false;
    const std::string_view rest[] = {file.substr(0, offset), file.substr(offset + checksum_digits)};
    return file.substr(offset, checksum_digits) == compute_checksum(rest);
}

void write_safetensors(const std::filesystem::path& path, const TensorFile& file,
                       WeightPrecision precision) {
    StateDict halves;
    for (const auto& [name, tensor] : file.tensors) {
        if (precision == WeightPrecision::half && is_storable_as_half(tensor)) {
            halves[name] = convert_to_half(tensor);
        }
    }
    Json entries = Json::object();
    if (!file.metadata.empty()) entries[metadata_key] = file.metadata;
    const bool has_checksum = file.metadata.contains(checksum_key);
    if (has_checksum) entries[metadata_key][checksum_key] = std::string(checksum_digits, '0');
    // The format allows no padding, so wider dtypes come first to keep every tensor aligned.
    std::vector<std::string_view> chunks(2);
    Index offset = 0;
    for (const Index element_size : {8, 4, 2, 1}) {
        for (const auto& [name, original] : file.tensors) {
            const bool is_half = halves.contains(name);
            const Tensor& tensor = is_half ? halves.at(name) : original;
            const auto& [dtype, shape] = tensor.get_type();
            if (get_element_size(dtype) != element_size) continue;
            entries[name] = {{"dtype", is_half ? "F16" : dtype_names[std::to_underlying(dtype)]},
                             {"shape", std::vector<Index>(shape.begin(), shape.end())},
                             {"data_offsets", {offset, offset + tensor.get_byte_count()}}};
            chunks.emplace_back(tensor.elements().get_pointer<char>(), tensor.get_byte_count());
            offset += tensor.get_byte_count();
        }
    }
    std::string header = entries.dump();
    header.resize(round_up(length_bytes + std::ssize(header), 64) - length_bytes, ' ');
    const std::uint64_t header_bytes = header.size();
    chunks[0] = {reinterpret_cast<const char*>(&header_bytes), length_bytes};
    chunks[1] = header;
    if (has_checksum) write_checksum(header, chunks);
    write_file(path, chunks);
}

}  // namespace rung
