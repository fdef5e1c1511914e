// A network's weights and running statistics, by name: created on first use, and shared by graphs.
#pragma once

#include <optional>

#include "engine/core/random.h"
#include "engine/graph/backend.h"
#include "engine/io/safetensors.h"

namespace rung {

struct Initializer {
    enum class Kind { constant, uniform, normal };
    Kind kind = Kind::constant;
    double scale = 0;

    static Initializer make_constant(double value) { return {Kind::constant, value}; }
    static Initializer make_uniform_initializer(double bound) { return {Kind::uniform, bound}; }
    static Initializer make_normal_initializer(double stddev) { return {Kind::normal, stddev}; }
};

// A StateDict has PyTorch's layout, so an ohwi parameter is stored as [out, in, height, width].
class Parameters {
public:
    // A parameter's initial values depend only on `seed` and its name. f64 is for gradient checks.
    Parameters(Backend& backend, std::uint64_t seed, DType dtype = DType::f32)
        : backend_(backend), random_(seed), dtype_(dtype) {}

    // Parameters created after this call are loaded from `tensors`, unless should_load is set and
    // rejects their name. A missing tensor or a wrong shape is an invalid_model error at `source`.
    void set_initial_state(StateDict tensors, std::string source,
                           std::function<bool(const std::string& name)> should_load = {});

    const Variable& get_or_create_variable(const std::string& name, const Shape& shape,
                                           Initializer initializer,
                                           TensorLayout layout = TensorLayout::plain);
    const std::map<std::string, Variable>& get_variables() const { return variables_; }

    StateDict get_state_dict() const;
    // Overwrites every existing parameter.
    void load_state_dict(const StateDict& tensors);

    Backend& get_backend() const { return backend_; }
    Random get_random() const { return random_; }

private:
    Tensor initialize_parameter(const std::string& name, const Shape& shape,
                                Initializer initializer, TensorLayout layout) const;

    Backend& backend_;
    Random random_;
    DType dtype_;
    std::map<std::string, Variable> variables_;
    std::optional<StateDict> initial_state_;
    std::string initial_state_source_;
    std::function<bool(const std::string&)> should_load_;
};

}  // namespace rung
