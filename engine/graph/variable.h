// A tensor in a backend's memory that outlives programs: a weight, a running statistic, a dataset.
#pragma once

#include "engine/core/tensor.h"

namespace rung {

class Backend;

// The meaning of a tensor's axes, for conversion to and from the channels-first order of PyTorch
// and ONNX. Images are nhwc, convolution filters are ohwi, and plain tensors need no conversion.
enum class TensorLayout { plain, nhwc, ohwi };

// A handle: copies refer to the same elements. Backend::create_variable creates one.
class Variable {
public:
    Variable() = default;
    Variable(Backend& backend, const TensorType& type, Buffer buffer,
             TensorLayout layout = TensorLayout::plain)
        : state_(std::make_shared<State>(State{&backend, type, std::move(buffer), layout})) {}

    explicit operator bool() const { return state_ != nullptr; }
    bool operator==(const Variable&) const = default;
    const TensorType& get_type() const { return state_->type; }
    TensorLayout get_layout() const { return state_->layout; }
    // An address on the backend's device.
    std::byte* data() const { return state_->buffer.get(); }

    Tensor read_tensor() const;
    void write_tensor(const Tensor& tensor) const;

    // Counts writes, so that a program can detect when values derived from the variable are stale.
    Index get_version() const { return state_->version; }
    void increment_version() const { ++state_->version; }

private:
    struct State {
        Backend* backend;
        TensorType type;
        Buffer buffer;
        TensorLayout layout;
        Index version = 0;
    };
    std::shared_ptr<State> state_;
};

}  // namespace rung
