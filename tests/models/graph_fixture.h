// A graph on the reference backend in f64, and helpers for the tests of heads and losses.
#pragma once

#include <doctest/doctest.h>

#include "engine/backends/reference/reference_backend.h"
#include "engine/core/diagnostic.h"
#include "engine/graph/program.h"
#include "models/losses/losses.h"
#include "models/metrics/decoding.h"
#include "models/model.h"

namespace rung::testing {

using doctest::Approx;
using Floats = std::vector<float>;
using Labels = std::vector<std::int32_t>;

inline std::vector<double> to_doubles(const Tensor& tensor) {
    return {std::from_range, tensor.to_dtype(DType::f64).values<double>()};
}

// Element i, in row-major order, is get_element(i).
inline Tensor generate_tensor(const Shape& shape, const auto& get_element,
                              DType dtype = DType::f64) {
    Tensor tensor(dtype, shape);
    for (Index i = 0; i < tensor.get_element_count(); ++i) tensor.elements().set(i, get_element(i));
    return tensor;
}

inline Labels decode_modes(const Tensor& p) {
    Labels grades;
    for (Index row = 0; row < p.get_shape()[0]; ++row)
        grades.push_back(decode_grade(p.slice_rows(row, 1).values<float>()));
    return grades;
}

// Checks that call() throws an error with exit status 2 whose text contains `expected_text`.
inline void check_user_error(const auto& call, std::string_view expected_text = "") try {
    call();
    FAIL_CHECK("expected an error containing: ", expected_text);
} catch (const Error& error) {
    INFO(std::string(error.what()));
    CHECK((error.is_user_error() && std::string_view(error.what()).contains(expected_text)));
}

struct GraphFixture {
    std::unique_ptr<Backend> backend = make_reference_backend();
    Parameters weights{*backend, 1, DType::f64};
    Graph graph;
    Layers layers{graph, weights, Mode::training};

    Value make_constant(const Labels& labels) {
        return graph.constant(Tensor::of({std::ssize(labels)}, labels));
    }

    Tensor evaluate_value(Value value) {
        Program program(*backend, graph, {value});
        program.run();
        return program.output().clone();
    }
};

// The mean loss of a batch, computed from head parameters.
inline double compute_loss(const ComponentConfig& head, Index classes,
                           const LossConfig& loss_config, const Tensor& parameters,
                           const Labels& labels) {
    GraphFixture fixture;
    const Value loss =
        batch_loss({{}, head, classes}, loss_config, fixture.graph.constant(parameters),
                   fixture.make_constant(labels), fixture.layers);
    return fixture.evaluate_value(loss).elements()[0];
}

// Each component with its defaults, and with each non-default string value of each option.
inline std::vector<ComponentConfig> list_variants(const std::vector<ComponentSchema>& schemas) {
    std::vector<ComponentConfig> configs;
    for (const ComponentSchema& schema : schemas) {
        configs.push_back({schema.name});
        for (const OptionSchema& option : schema.options) {
            for (const std::string& value : option.allowed_strings) {
                if (OptionValue(value) == option.default_value) continue;
                configs.push_back({schema.name, {{option.name, value}}});
            }
        }
    }
    return configs;
}

inline std::string format_component(const ComponentConfig& config) {
    std::string text = config.name;
    for (const auto& [name, option] : config.options)
        if (const auto* value = std::get_if<std::string>(&option)) text += " " + *value;
    return text;
}

}  // namespace rung::testing
