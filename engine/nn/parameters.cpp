#include "engine/nn/parameters.h"

#include "engine/core/error.h"

namespace rung {

// Converts tensors[name] to `type` and `layout`.
static Tensor load_tensor(const StateDict& tensors, const std::string& source,
                          const std::string& name, const TensorType& type, TensorLayout layout) {
    constexpr const char* hint = "Use weights that match this architecture.";
    const auto entry = tensors.find(name);
    if (entry == tensors.end())
        throw make_model_error("tensor {} is missing, expected {}", name, type.to_string())
            .with_location(source)
            .with_hint(hint);
    const bool is_filter = layout == TensorLayout::ohwi;
    const Shape& s = type.shape;
    const TensorType expected{type.dtype, is_filter ? Shape{s[0], s[3], s[1], s[2]} : s};
    const TensorType& actual = entry->second.get_type();
    if (actual.shape != expected.shape || !is_floating(actual.dtype)) {
        throw make_model_error("tensor {} is {}, expected {}", name, actual.to_string(),
                               expected.to_string())
            .with_location(source)
            .with_hint(hint);
    }
    const Tensor tensor = entry->second.to_dtype(type.dtype);
    return is_filter ? permute_to_channels_last(tensor) : tensor;
}

void Parameters::set_initial_state(StateDict tensors, std::string source,
                                   std::function<bool(const std::string&)> should_load) {
    initial_state_ = std::move(tensors);
    initial_state_source_ = std::move(source);
    should_load_ = std::move(should_load);
}

const Variable& Parameters::get_or_create_variable(const std::string& name, const Shape& shape,
                                                   Initializer initializer, TensorLayout layout) {
    if (!variables_.contains(name)) {
        const Tensor tensor = initialize_parameter(name, shape, initializer, layout);
        variables_.emplace(name, backend_.create_variable(tensor, layout));
    }
    const Variable& variable = variables_.at(name);
    if (variable.get_type().shape == shape && variable.get_layout() == layout) return variable;
    throw make_internal_error("parameter {} is {}, but is requested as {} or in another layout",
                              name, variable.get_type().shape.to_string(), shape.to_string());
}

Tensor Parameters::initialize_parameter(const std::string& name, const Shape& shape,
                                        Initializer initializer, TensorLayout layout) const {
    if (initial_state_ && (!should_load_ || should_load_(name)))
        return load_tensor(*initial_state_, initial_state_source_, name, {dtype_, shape}, layout);
    Random random = random_.derive_stream("parameters").derive_stream(name);
    const auto sample_value = [&]() -> double {
        using enum Initializer::Kind;
        if (initializer.kind == constant) return 1;
        return initializer.kind == uniform ? random.uniform(-1, 1) : random.next_normal();
    };
    Tensor tensor(dtype_, shape);
    const TypedPointer elements = tensor.elements();
    for (Index i = 0, count = shape.get_element_count(); i < count; ++i)
        elements.set(i, initializer.scale * sample_value());
    return tensor;
}

StateDict Parameters::get_state_dict() const {
    StateDict tensors;
    for (const auto& [name, variable] : variables_) {
        Tensor& tensor = tensors[name] = variable.read_tensor();
        if (variable.get_layout() == TensorLayout::ohwi) tensor = permute_to_channels_first(tensor);
    }
    return tensors;
}

void Parameters::load_state_dict(const StateDict& tensors) {
    for (const auto& [name, variable] : variables_) {
        variable.write_tensor(
            load_tensor(tensors, "state dict", name, variable.get_type(), variable.get_layout()));
    }
}

}  // namespace rung
