#include "engine/core/tensor.h"

#include <bit>
#include <cstdlib>
#include <new>
#include <utility>

#include "engine/core/caching_allocator.h"
#include "engine/core/error.h"
#include "engine/core/platform.h"

namespace rung {

static thread_local CachingAllocator* current_allocator = nullptr;

CachingAllocator::Guard::Guard(CachingAllocator* allocator)
    : previous_(std::exchange(current_allocator, allocator)) {}
CachingAllocator::Guard::~Guard() { current_allocator = previous_; }

Buffer CachingAllocator::allocate(Index byte_count) {
    for (const Block& block : blocks_) {
        if (block.size >= byte_count && block.buffer.use_count() == 1) return block.buffer;
    }
    // Powers of two limit the block count when sizes grow slowly. Untouched pages use no memory.
    const auto size = static_cast<Index>(std::bit_ceil(static_cast<std::uint64_t>(byte_count)));
    const auto position = std::ranges::upper_bound(blocks_, size, {}, &Block::size);
    return blocks_.insert(position, {allocate_uncached(size), size})->buffer;
}

Buffer allocate_host(Index byte_count) {
    return current_allocator ? current_allocator->allocate(byte_count)
                             : allocate_uncached(byte_count);
}

Buffer allocate_uncached(Index byte_count) {
    constexpr Index cache_line_bytes = 64;
    // With overcommit, the allocation would succeed and the OOM killer would end the process later.
    constexpr Index min_checked_bytes = Index{32} << 20;
    if (byte_count >= min_checked_bytes && byte_count > get_free_memory()) throw std::bad_alloc();
    const bool is_large = byte_count >= huge_page_bytes;
    const Index alignment = is_large ? huge_page_bytes : cache_line_bytes;
    void* block = nullptr;
    if (posix_memalign(&block, alignment, std::max<Index>(byte_count, 1))) throw std::bad_alloc();
    if (is_large) advise_huge_pages(block, byte_count);
    return {static_cast<std::byte*>(block), std::free};
}

Tensor::Tensor(DType dtype, const Shape& shape)
    : type_{dtype, shape}, buffer_(allocate_host(type_.get_byte_count())) {
    std::memset(data(), 0, get_byte_count());
}

Tensor Tensor::reshape(const Shape& shape) const {
    check_element_count(shape.get_element_count());
    return {{get_dtype(), shape}, buffer_};
}

Tensor Tensor::slice_rows(Index first_row, Index row_count) const {
    const auto& [dtype, shape] = type_;
    if (first_row < 0 || first_row + row_count > shape[0]) {
        throw make_internal_error("rows [{}, {}) of {} must be within [0, {})", first_row,
                                  first_row + row_count, type_.to_string(), shape[0]);
    }
    const Index offset = first_row * TensorType{dtype, shape.with_dimension(0, 1)}.get_byte_count();
    return {{dtype, shape.with_dimension(0, row_count)}, Buffer(buffer_, data() + offset)};
}

Tensor Tensor::clone() const {
    Tensor copy(type_, allocate_host(get_byte_count()));
    copy.copy_from(*this);
    return copy;
}

Tensor Tensor::to_dtype(DType dtype) const {
    if (dtype == type_.dtype) return *this;
    Tensor converted(dtype, get_shape());
    converted.copy_from(*this);
    return converted;
}

void Tensor::copy_from(const Tensor& source) const {
    if (source.get_shape() != get_shape()) {
        throw make_internal_error("copy_from: source is {}, expected the shape of {}",
                                  source.type_.to_string(), type_.to_string());
    }
    if (source.get_dtype() == get_dtype()) {
        std::copy_n(source.data(), get_byte_count(), data());
        return;
    }
    const TypedPointer from = source.elements();
    const TypedPointer to = elements();
    for (Index i = 0, end = get_element_count(); i < end; ++i) to.set(i, from[i]);
}

void Tensor::check_dtype(DType dtype) const {
    if (dtype == type_.dtype) return;
    throw make_internal_error("expected dtype {}, got {}", to_string(dtype), type_.to_string());
}

void Tensor::check_element_count(Index count) const {
    if (count == get_element_count()) return;
    throw make_internal_error("expected a tensor of {} elements, got {}", count, type_.to_string());
}

// Views `source` as [shape[0], rows, columns], swaps the last two axes, and reshapes to `shape`.
static Tensor transpose_matrices(const Tensor& source, Index rows, Index columns,
                                 const Shape& shape) {
    if (rows == 1 || columns == 1) return source.reshape(shape);
    Tensor result({source.get_dtype(), shape}, allocate_host(source.get_byte_count()));
    const auto copy_transposed = [&](const auto* input, auto* output) {
        for (Index matrix = 0; matrix < shape[0]; ++matrix, input += rows * columns) {
            for (Index column = 0; column < columns; ++column) {
                for (Index row = 0; row < rows; ++row) *output++ = input[row * columns + column];
            }
        }
    };
    source.get_dtype() == DType::f64
        ? copy_transposed(source.values<double>().data(), result.values<double>().data())
        : copy_transposed(source.values<float>().data(), result.values<float>().data());
    return result;
}

Tensor permute_to_channels_first(const Tensor& tensor) {
    const Shape& s = tensor.get_shape();
    return transpose_matrices(tensor, s[1] * s[2], s[3], {s[0], s[3], s[1], s[2]});
}

Tensor permute_to_channels_last(const Tensor& tensor) {
    const Shape& s = tensor.get_shape();
    return transpose_matrices(tensor, s[1], s[2] * s[3], {s[0], s[2], s[3], s[1]});
}

}  // namespace rung
