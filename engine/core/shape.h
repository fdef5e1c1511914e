// Shapes of contiguous tensors. Images are NHWC: [batch, height, width, channels].
#pragma once

#include <initializer_list>
#include <span>
#include <string>
#include <vector>

#include "engine/core/dtype.h"

namespace rung {

// "[2, 3]"
std::string format_dimensions(std::span<const Index> sizes);

class Shape {
public:
    static constexpr int max_rank = 5;

    Shape() = default;  // a scalar
    Shape(std::initializer_list<Index> sizes) : Shape(std::span(sizes.begin(), sizes.size())) {}
    explicit Shape(std::span<const Index> sizes);

    int get_rank() const { return rank_; }
    // A negative axis counts from the end.
    Index operator[](int axis) const { return sizes_[normalize_axis(axis)]; }
    int normalize_axis(int axis) const;
    Shape with_dimension(int axis, Index size) const;
    Index get_element_count() const;
    std::string to_string() const { return format_dimensions({begin(), end()}); }

    const Index* begin() const { return sizes_; }
    const Index* end() const { return sizes_ + rank_; }
    bool operator==(const Shape&) const = default;

private:
    Index sizes_[max_rank] = {};
    int rank_ = 0;
};

struct TensorType {
    DType dtype = DType::f32;
    Shape shape;

    Index get_byte_count() const { return shape.get_element_count() * get_element_size(dtype); }
    std::string to_string() const { return rung::to_string(dtype) + shape.to_string(); }
    bool operator==(const TensorType&) const = default;
};

}  // namespace rung
