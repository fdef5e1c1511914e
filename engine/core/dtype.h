// Element types. Pixels are u8 or u16 and indices are i32; arithmetic uses bf16, f32 or f64.
// No switch over DType has a default label, so -Wswitch reports each one that a new dtype affects.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

// Marks functions that are compiled for both the CPU and the GPU.
#ifdef __CUDACC__
#define RUNG_HOST_DEVICE __host__ __device__
#else
#define RUNG_HOST_DEVICE
#endif

namespace rung {

// Sizes and offsets are signed, because padding arithmetic has negative intermediate values.
using Index = std::int64_t;

RUNG_HOST_DEVICE constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
RUNG_HOST_DEVICE constexpr Index round_up(Index a, Index b) { return ceil_div(a, b) * b; }

// The upper 16 bits of a float: the same exponent range, with 8 significant bits.
struct Bf16 {
    std::uint16_t bits;

    Bf16() = default;
    RUNG_HOST_DEVICE explicit Bf16(float value) {
        std::uint32_t word = 0;
        memcpy(&word, &value, sizeof word);
        const bool is_nan = (word & 0x7fffffffU) > 0x7f800000U;
        const std::uint32_t to_nearest_even = 0x7fffU + ((word >> 16) & 1U);
        bits = static_cast<std::uint16_t>(is_nan ? 0x7fc0U : (word + to_nearest_even) >> 16);
    }
    RUNG_HOST_DEVICE explicit operator float() const {
        const std::uint32_t word = static_cast<std::uint32_t>(bits) << 16;
        float value = 0;
        memcpy(&value, &word, sizeof value);
        return value;
    }
};

enum class DType : std::uint8_t { u8, u16, i32, bf16, f32, f64 };

struct DTypeInfo {
    const char* name;
    Index element_size;
    bool is_floating;
};

constexpr DTypeInfo get_dtype_info(DType dtype) {
    switch (dtype) {
        case DType::u8: return {"u8", 1, false};
        case DType::u16: return {"u16", 2, false};
        case DType::i32: return {"i32", 4, false};
        case DType::bf16: return {"bf16", 2, true};
        case DType::f32: return {"f32", 4, true};
        case DType::f64: return {"f64", 8, true};
    }
    __builtin_unreachable();
}

constexpr Index get_element_size(DType dtype) { return get_dtype_info(dtype).element_size; }
constexpr const char* to_string(DType dtype) { return get_dtype_info(dtype).name; }
constexpr bool is_floating(DType dtype) { return get_dtype_info(dtype).is_floating; }

// The dtype of the weights and statistics for activations of `dtype`: at least f32.
constexpr DType get_accumulator_dtype(DType dtype) {
    return dtype == DType::f64 ? dtype : DType::f32;
}

// Deleted for every type that has no DType.
template <class T>
constexpr DType get_dtype_of() = delete;
// clang-format off
template <> constexpr DType get_dtype_of<std::uint8_t>() { return DType::u8; }
template <> constexpr DType get_dtype_of<std::uint16_t>() { return DType::u16; }
template <> constexpr DType get_dtype_of<std::int32_t>() { return DType::i32; }
template <> constexpr DType get_dtype_of<Bf16>() { return DType::bf16; }
template <> constexpr DType get_dtype_of<float>() { return DType::f32; }
template <> constexpr DType get_dtype_of<double>() { return DType::f64; }
// clang-format on

// An array whose element type is known only at run time, read and written as doubles.
// Code that is not performance-critical uses it to support every dtype without templates.
struct TypedPointer {
    void* data = nullptr;
    DType dtype = DType::f32;

    template <class T>
    RUNG_HOST_DEVICE T* get_pointer() const {
        return static_cast<T*>(data);
    }

    RUNG_HOST_DEVICE double operator[](Index i) const {
        switch (dtype) {
            case DType::u8: return get_pointer<std::uint8_t>()[i];
            case DType::u16: return get_pointer<std::uint16_t>()[i];
            case DType::i32: return get_pointer<std::int32_t>()[i];
            case DType::bf16: return static_cast<float>(get_pointer<Bf16>()[i]);
            case DType::f32: return get_pointer<float>()[i];
            case DType::f64: [[likely]] return get_pointer<double>()[i];
        }
        __builtin_unreachable();
    }

    RUNG_HOST_DEVICE void set(Index i, double value) const {
        switch (dtype) {
            case DType::u8: return store_element_as<std::uint8_t>(i, value);
            case DType::u16: return store_element_as<std::uint16_t>(i, value);
            case DType::i32: return store_element_as<std::int32_t>(i, value);
            case DType::bf16: return store_element_as<Bf16>(i, static_cast<float>(value));
            case DType::f32: return store_element_as<float>(i, value);
            case DType::f64: [[likely]] return store_element_as<double>(i, value);
        }
    }

private:
    template <class T, class Source>
    RUNG_HOST_DEVICE void store_element_as(Index i, Source value) const {
        get_pointer<T>()[i] = static_cast<T>(value);
    }
};

}  // namespace rung
