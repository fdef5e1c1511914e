#include "tests/engine/op_table/op_checks.h"

#include <doctest/doctest.h>

#include "engine/backends/reference/reference_backend.h"
#include "engine/core/format.h"
#include "engine/nn/optimizer.h"
#include "engine/ops/autograd.h"
#include "engine/ops/ops.h"

namespace rung::testing {
namespace {

Tensor make_random_tensor(Random random, const TensorType& type, double low, double high,
                          bool is_rounded = false) {
    Tensor tensor(type.dtype, type.shape);
    const TypedPointer elements = tensor.elements();
    for (Index i = 0, count = tensor.get_element_count(); i < count; ++i)
        elements.set(i, random.uniform(low, high));
    return is_rounded && is_floating(type.dtype) ? tensor.to_dtype(DType::bf16).to_dtype(type.dtype)
                                                 : tensor;
}

double compute_dot_product(const Tensor& a, const Tensor& b) {
    double total = 0;
    for (Index i = 0, count = a.get_element_count(); i < count; ++i)
        total += a.elements()[i] * b.elements()[i];
    return total;
}

double compute_norm(const Tensor& x) { return std::sqrt(compute_dot_product(x, x)); }

// A case's graph, with seeded inputs and parameters, and the loss sum(output * probe).
class CaseFixture {
public:
    CaseFixture(const OpCase& op_case, Backend& backend, const CheckOptions& options, Mode mode)
        : parameters(backend, 0, get_accumulator_dtype(options.dtype)),
          layers(graph, parameters, mode),
          program_options(options.program) {
        const Random random = Random(1).derive_stream(op_case.name);
        const bool is_rounded = options.round_inputs_to_bf16;
        std::vector<Value> values;
        for (const CaseInput& input : op_case.inputs) {
            const std::string name = format_text("input {}", values.size());
            const TensorType type{input.dtype.value_or(options.dtype), input.shape};
            inputs[name] = make_random_tensor(random.derive_stream(name), type, input.low,
                                              input.high, is_rounded);
            // stop_gradient copies it to the arena, so that kernels can run in place.
            values.push_back(stop_gradient(graph.input(name, type)));
            if (!input.dtype) differentiable.push_back({name, values.back()});
        }
        output = op_case.build_graph(layers, values);
        inputs["probe"] = make_random_tensor(random, output.get_type(), -1, 1, is_rounded);
        loss = output * graph.input("probe", output.get_type());
        differentiable.append_range(layers.get_trainable_parameters());
        // The default initial values, 0 and 1, would hide a missing term.
        for (const auto& [name, variable] : parameters.get_variables()) {
            const Shape& shape = variable.get_type().shape;
            const double bound = 2 / std::sqrt(shape.with_dimension(0, 1).get_element_count());
            const bool is_centered = shape.get_rank() > 1 || name.ends_with("bias");
            variable.write_tensor(make_random_tensor(
                random.derive_stream(name), variable.get_type(), is_centered ? -bound / 2 : 0.5,
                is_centered ? bound / 2 : 1.5, is_rounded));
        }
    }

    Program compile_program(const std::vector<Value>& outputs) {
        Program program(parameters.get_backend(), graph, outputs, program_options);
        for (const auto& [name, tensor] : inputs) program.input(name).copy_from(tensor);
        return program;
    }

    // The program's outputs are `output`, followed by the gradient of each of `differentiable`.
    Program compile_gradient_program() {
        std::vector<Value> values;
        for (const NamedParameter& input : differentiable) values.push_back(input.value);
        values = gradients(loss, values);
        values.insert(values.begin(), output);
        return compile_program(values);
    }

    Graph graph;
    Parameters parameters;
    Layers layers;
    ProgramOptions program_options;
    StateDict inputs;
    std::vector<NamedParameter> differentiable;
    Value output, loss;
};

void run_prediction(CaseFixture fixture, StateDict& results) {
    Program program = fixture.compile_program({fixture.output});
    // The second run uses the invariant values that the first one cached.
    program.run();
    program.run();
    results["prediction"] = program.output().clone();
}

void run_training(CaseFixture fixture, StateDict& results) {
    Program program = fixture.compile_gradient_program();
    program.run();
    results["output"] = program.output().clone();
    for (int i = 0; i < std::ssize(fixture.differentiable); ++i) {
        results["gradient of " + fixture.differentiable[i].name] = program.output(i + 1).clone();
    }
    results.merge(fixture.parameters.get_state_dict());
}

void run_optimizer(CaseFixture fixture, OptimizerMethod method, StateDict& results) {
    if (fixture.layers.get_trainable_parameters().empty()) return;
    // A large epsilon makes the result insensitive to near-zero gradients.
    OptimizerOptions options{{.method = method, .weight_decay = 0.1, .epsilon = 1}};
    if (method == OptimizerMethod::sgd) options.clip_norm = 1;
    Optimizer optimizer(fixture.parameters.get_backend(), options);
    optimizer.minimize(fixture.loss, fixture.layers);
    Program program = fixture.compile_program({});
    for (const double rate : {0.02, 0.01}) optimizer.step(program, rate);
    for (const auto& [name, tensor] : fixture.parameters.get_state_dict()) {
        results[format_text("{} after method {}", name, static_cast<int>(method))] = tensor;
    }
}

}  // namespace

StateDict run_case(const OpCase& op_case, Backend& backend, const CheckOptions& options) {
    StateDict results;
    run_prediction({op_case, backend, options, Mode::prediction}, results);
    run_training({op_case, backend, options, Mode::training}, results);
    // One method per case, because all three would double the run time.
    const auto method =
        static_cast<OptimizerMethod>(Random(0).derive_stream(op_case.name).next_index(3));
    run_optimizer({op_case, backend, options, Mode::training}, method, results);
    return results;
}

double compute_relative_error(const Tensor& actual, const Tensor& expected) {
    REQUIRE(actual.get_shape() == expected.get_shape());
    const TypedPointer a = actual.elements();
    const TypedPointer b = expected.elements();
    double squared_error = 0;
    for (Index i = 0, count = actual.get_element_count(); i < count; ++i)
        squared_error += (a[i] - b[i]) * (a[i] - b[i]);
    return squared_error == 0 ? 0 : std::sqrt(squared_error) / compute_norm(expected);
}

void check_against_reference(const std::vector<Backend*>& backends, const CheckOptions& options) {
    const auto reference = make_reference_backend();
    for (const OpCase& op_case : make_op_cases()) {
        if (options.dtype == DType::bf16 && !op_case.supports_bf16) continue;
        const StateDict expected = run_case(op_case, *reference, options);
        for (Backend* backend : backends) {
            INFO(op_case.name, " on ", backend->get_description());
            StateDict actual;
            CHECK_NOTHROW(actual = run_case(op_case, *backend, options));
            for (const auto& [name, tensor] : actual) {
                INFO(name);
                CHECK(compute_relative_error(tensor, expected.at(name)) <= options.tolerance);
            }
        }
    }
}

// Checks one random directional derivative per tensor, which covers all its elements.
void check_against_finite_differences(const OpCase& op_case) {
    constexpr double step = 1e-7;
    const auto backend = make_reference_backend();
    CaseFixture fixture(op_case, *backend, {DType::f64}, Mode::training);
    Program forward = fixture.compile_program({fixture.output});
    Program backward = fixture.compile_gradient_program();
    backward.run();
    for (int i = 0; i < std::ssize(fixture.differentiable); ++i) {
        const auto& [name, value] = fixture.differentiable[i];
        const Variable variable = fixture.graph.get_source(value).variable;
        const Tensor start = variable ? variable.read_tensor() : fixture.inputs.at(name);
        const Tensor direction = make_random_tensor(Random(2), start.get_type(), -1, 1);
        const auto evaluate_loss = [&](double distance) {
            const Tensor perturbed = start.clone();
            for (Index k = 0, count = perturbed.get_element_count(); k < count; ++k) {
                perturbed.elements().set(k,
                                         start.elements()[k] + distance * direction.elements()[k]);
            }
            variable ? variable.write_tensor(perturbed) : forward.input(name).copy_from(perturbed);
            if (distance != 0) forward.run();
            return compute_dot_product(forward.output(), fixture.inputs.at("probe"));
        };
        const double slope = (evaluate_loss(step) - evaluate_loss(-step)) / (2 * step);
        evaluate_loss(0);
        const Tensor& gradient = backward.output(i + 1);
        INFO(op_case.name, ", gradient of ", name);
        CHECK(std::abs(compute_dot_product(gradient, direction) - slope) <=
              1e-6 * (1 + compute_norm(gradient)));
    }
}

}  // namespace rung::testing
