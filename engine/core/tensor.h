// A contiguous array in host memory. Copies share their buffer; `clone` makes a deep copy.
#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <vector>

#include "engine/core/shape.h"

namespace rung {

using Buffer = std::shared_ptr<std::byte>;

// The memory is uninitialized, and aligned for any vector instruction.
Buffer allocate_host(Index byte_count);
// Like allocate_host, but bypasses the current CachingAllocator.
Buffer allocate_uncached(Index byte_count);

class Tensor {
public:
    Tensor() = default;
    // Zero-initialized.
    Tensor(DType dtype, const Shape& shape);
    // Wraps existing memory, such as a mapped file.
    Tensor(const TensorType& type, Buffer buffer) : type_(type), buffer_(std::move(buffer)) {}

    template <class T>
    static Tensor of(const Shape& shape, const std::vector<T>& values) {
        Tensor tensor(get_dtype_of<T>(), shape);
        tensor.check_element_count(static_cast<Index>(values.size()));
        std::copy(values.begin(), values.end(), tensor.values<T>().begin());
        return tensor;
    }

    explicit operator bool() const { return buffer_ != nullptr; }
    const TensorType& get_type() const { return type_; }
    DType get_dtype() const { return type_.dtype; }
    const Shape& get_shape() const { return type_.shape; }
    Index get_element_count() const { return type_.shape.get_element_count(); }
    Index get_byte_count() const { return type_.get_byte_count(); }
    const Buffer& get_buffer() const { return buffer_; }
    std::byte* data() const { return buffer_.get(); }
    TypedPointer elements() const { return {data(), get_dtype()}; }

    template <class T>
    std::span<T> values() const {
        check_dtype(get_dtype_of<T>());
        return {elements().get_pointer<T>(), static_cast<std::size_t>(get_element_count())};
    }

    // Both return views that share this tensor's buffer.
    Tensor reshape(const Shape& shape) const;
    Tensor slice_rows(Index first_row, Index row_count) const;

    Tensor clone() const;
    // Returns this tensor, without a copy, if it already has `dtype`.
    Tensor to_dtype(DType dtype) const;
    // `source` must have the same shape. Its elements are converted to this tensor's dtype.
    void copy_from(const Tensor& source) const;

private:
    void check_dtype(DType dtype) const;
    void check_element_count(Index count) const;

    TensorType type_{DType::f32, {0}};
    Buffer buffer_;
};

// Convert an f32 or f64 tensor of rank 4 between NHWC and NCHW, or between OHWI and OIHW. The
// result is a view if no element moves.
Tensor permute_to_channels_first(const Tensor& tensor);
Tensor permute_to_channels_last(const Tensor& tensor);

}  // namespace rung
