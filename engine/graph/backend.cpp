#include "engine/graph/backend.h"

#include <chrono>

#include "engine/core/error.h"

namespace rung {

Tensor Variable::read_tensor() const {
    Tensor tensor(get_type(), allocate_host(get_type().get_byte_count()));
    state_->backend->copy_bytes(tensor.data(), data(), tensor.get_byte_count());
    return tensor;
}

void Variable::write_tensor(const Tensor& tensor) const {
    const TensorType& type = get_type();
    if (tensor.get_shape() != type.shape) {
        throw make_internal_error("cannot write a tensor of type {} to a variable of type {}",
                                  tensor.get_type().to_string(), type.to_string());
    }
    state_->backend->copy_bytes(data(), tensor.to_dtype(type.dtype).data(), type.get_byte_count());
    increment_version();
}

void Backend::copy_bytes(void* destination, const void* source, Index bytes) {
    std::memcpy(destination, source, bytes);
}

Variable Backend::create_variable(const Tensor& initial, TensorLayout layout) {
    Variable variable(*this, initial.get_type(), allocate_buffer(initial.get_byte_count()), layout);
    variable.write_tensor(initial);
    return variable;
}

std::optional<Variable> Backend::share_tensor(const Tensor& tensor) {
    return Variable(*this, tensor.get_type(), tensor.get_buffer());
}

std::function<void()> Backend::link_kernels(std::vector<BoundKernel> kernels) {
    return [kernels = std::move(kernels)] {
        for (const BoundKernel& bound : kernels) bound.kernel.run(bound.arguments);
    };
}

std::vector<double> Backend::time_kernels(const std::vector<BoundKernel>& kernels) {
    using Clock = std::chrono::steady_clock;
    std::vector<double> seconds;
    for (const BoundKernel& kernel : kernels) {
        const std::function<void()> run_kernel = link_kernels({kernel});
        const Clock::time_point start = Clock::now();
        run_kernel();
        seconds.push_back(std::chrono::duration<double>(Clock::now() - start).count());
    }
    return seconds;
}

std::byte* Backend::reserve_arena(Index bytes) {
    if (!arena_ || bytes > arena_bytes_) {
        arena_.reset();  // before the allocation, to limit peak memory
        arena_ = allocate_buffer(std::max(bytes, arena_bytes_));
        arena_bytes_ = std::max(bytes, arena_bytes_);
    }
    return arena_.get();
}

}  // namespace rung
