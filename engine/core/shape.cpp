#include "engine/core/shape.h"

#include "engine/core/error.h"

namespace rung {

std::string format_dimensions(std::span<const Index> sizes) {
    std::string text;
    for (const Index size : sizes) text += (text.empty() ? "" : ", ") + std::to_string(size);
    return '[' + text + ']';
}

Shape::Shape(std::span<const Index> sizes) {
    for (const Index size : sizes) {
        if (rank_ == max_rank || size < 0) {
            throw make_internal_error("invalid shape {}: expected at most {} non-negative sizes",
                                      format_dimensions(sizes), max_rank);
        }
        sizes_[rank_++] = size;
    }
}

int Shape::normalize_axis(int axis) const {
    if (axis >= -rank_ && axis < rank_) return axis < 0 ? axis + rank_ : axis;
    throw make_internal_error("axis must be in [{}, {}) for shape {}, got {}", -rank_, rank_,
                              to_string(), axis);
}

Shape Shape::with_dimension(int axis, Index size) const {
    Shape result = *this;
    result.sizes_[normalize_axis(axis)] = size;
    return Shape(std::span(result.begin(), result.end()));  // the constructor validates `size`
}

Index Shape::get_element_count() const {
    Index product = 1;
    for (const Index size : *this) product *= size;
    return product;
}

}  // namespace rung
