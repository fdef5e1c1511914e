// Elementwise ops, dropout and the optimizer step, with the formulas of ops/scalar_math.h. The
// function, dtype and broadcasting are resolved when the kernel is created, not per element.
#include <utility>

#include "engine/backends/cpu/kernels.h"
#include "engine/ops/dropout.h"
#include "engine/ops/elementwise.h"
#include "engine/ops/optimizer_step.h"

namespace rung::cpu {
namespace {

// Calls factory(constant, zero), whose types encode `function` and `dtype`. Heads use every
// function up to `candidate` in f64. Backbones use only those up to `last_f32` in f32.
template <auto last_f32, auto candidate, class Function = decltype(candidate)>
Kernel dispatch_function(Function function, DType dtype, const auto& factory) {
    if (function == candidate) {
        constexpr std::integral_constant<Function, candidate> constant;
        if constexpr (candidate <= last_f32) {
            if (dtype == DType::f32) return factory(constant, 0.0F);
        }
        return dtype == DType::f64 ? factory(constant, 0.0) : Kernel();
    }
    if constexpr (candidate == Function{}) {
        return {};
    } else {
        constexpr auto previous = Function(std::to_underlying(candidate) - 1);
        return dispatch_function<last_f32, previous>(function, dtype, factory);
    }
}

Kernel dispatch_unary(UnaryFunction function, Value x, Value y, const auto& factory) {
    if (x.get_dtype() != y.get_dtype()) return {};
    return dispatch_function<UnaryFunction::relu, UnaryFunction::log_one_minus_exp>(
        function, y.get_dtype(), factory);
}

Kernel dispatch_binary(BinaryFunction function, Value y, const auto& factory) {
    return dispatch_function<BinaryFunction::multiply, BinaryFunction::log_normal_mass>(
        function, y.get_dtype(), factory);
}

Kernel make_unary_kernel(const CpuContext& context, const Unary& op, const Node& node) {
    const Value output = node[Unary::y];
    return dispatch_unary(op.function, node[Unary::x], output, [&]<class T>(auto function, T) {
        const auto map_range = [=](const KernelArguments& args, IndexRange range) {
            const T* x = args[Unary::x].get_pointer<T>();
            T* y = args[Unary::y].get_pointer<T>();
            for (Index i = range.first; i < range.end; ++i) {
                y[i] = scalar::evaluate_function(function, x[i]);
            }
        };
        return make_row_kernel(context, output.get_element_count(), 1, map_range, Unary::x);
    });
}

Kernel make_unary_gradient_kernel(const CpuContext& context, const UnaryGradient& op,
                                  const Node& node) {
    using Slots = UnaryGradient;
    const Value output = node[Slots::dx];
    return dispatch_unary(op.function, node[Slots::dy], output, [&]<class T>(auto function, T) {
        const auto map_range = [=](const KernelArguments& args, IndexRange range) {
            const T *x = args[Slots::x].get_pointer<T>(), *y = args[Slots::y].get_pointer<T>();
            T *dy = args[Slots::dy].get_pointer<T>(), *dx = args[Slots::dx].get_pointer<T>();
            for (Index i = range.first; i < range.end; ++i) {
                const double slope = scalar::evaluate_derivative(function, x[i], y[i]);
                dx[i] = scalar::apply_chain_rule(dy[i], slope);
            }
        };
        return make_row_kernel(context, output.get_element_count(), 1, map_range, Slots::dy);
    });
}

// The result of a binary op viewed as a matrix, and the strides of each operand in that view.
struct Broadcasting {
    struct Strides {
        Index row, column;
    };
    Index rows, columns;
    Strides a, b;
};

// Returns nullopt if an operand is broadcast along some of the leading axes but not all.
std::optional<Broadcasting> find_broadcast_pattern(Value a, Value b, Value result) {
    const Index count = result.get_element_count();
    const bool is_flat = std::ranges::all_of(std::array{a, b}, [&](Value value) {
        return value.get_element_count() == 1 || value.get_element_count() == count;
    });
    const auto count_columns = [&](Value value) {
        return is_flat || value.get_shape().get_rank() == 0 ? 1 : value.get_shape()[-1];
    };
    Broadcasting view = {count / count_columns(result), count_columns(result)};
    for (const auto& [operand, strides] : {std::pair(a, &view.a), {b, &view.b}}) {
        const Index columns = count_columns(operand), rows = operand.get_element_count() / columns;
        if (rows != 1 && rows != view.rows) return std::nullopt;
        *strides = {rows == 1 ? 0 : columns, columns == 1 ? 0 : 1};
    }
    return view;
}

// Sets element i of `output` to formula(args, a, b, i), where a and b are SomeOp's lhs and rhs.
template <class SomeOp, class T>
Kernel make_pairwise_kernel(const CpuContext& context, const Node& node, OutputSlot output,
                            InputSlot in_place_input, auto formula) {
    const auto found = find_broadcast_pattern(node[SomeOp::lhs], node[SomeOp::rhs], node[output]);
    if (!found) return {};
    const auto map_rows = [=, view = *found](const KernelArguments& args, IndexRange rows) {
        const TypedPointer lhs = args[SomeOp::lhs], rhs = args[SomeOp::rhs];
        const T *a = lhs.get_pointer<T>(), *b = rhs.get_pointer<T>();
        T* result = args[output].get_pointer<T>();
        if (view.columns == 1) {
            for (Index i = rows.first; i < rows.end; ++i) {
                result[i] = formula(args, a[i * view.a.row], b[i * view.b.row], i);
            }
            return;
        }
        for (Index row = rows.first; row < rows.end; ++row) {
            for (Index column = 0; column < view.columns; ++column) {
                const Index i = row * view.columns + column;
                result[i] = formula(args, a[row * view.a.row + column * view.a.column],
                                    b[row * view.b.row + column * view.b.column], i);
            }
        }
    };
    return make_row_kernel(context, found->rows, found->columns, map_rows, in_place_input);
}

Kernel make_binary_kernel(const CpuContext& context, const Binary& op, const Node& node) {
    return dispatch_binary(op.function, node[Binary::y], [&]<class T>(auto function, T) {
        const auto apply_op = [=](const KernelArguments&, T a, T b, Index) {
            return scalar::evaluate_function(function, a, b);
        };
        return make_pairwise_kernel<Binary, T>(context, node, Binary::y, Binary::lhs, apply_op);
    });
}

// std::erfc with a cache of the last `capacity` results.
class CachedErfc {
public:
    double operator()(double x) {
        for (int i = 0; i < capacity; ++i) {
            if (arguments_[i] == x) return results_[i];
        }
        oldest_ = (oldest_ + 1) % capacity;
        arguments_[oldest_] = x;
        return results_[oldest_] = std::erfc(x);
    }

private:
    static constexpr int capacity = 4;
    double arguments_[capacity] = {NAN, NAN, NAN, NAN}, results_[capacity] = {};
    int oldest_ = 0;
};

// Adjacent bins of a head share an edge, so nearly half of their erfc arguments are duplicates.
Kernel make_normal_mass_kernel(const CpuContext& context, const Binary& op, const Node& node) {
    const TensorType type = {DType::f64, node[Binary::y].get_shape()};
    if (op.function != BinaryFunction::log_normal_mass || node[Binary::lhs].get_type() != type ||
        node[Binary::rhs].get_type() != type) {
        return {};
    }
    const auto map_range = [](const KernelArguments& args, IndexRange range) {
        const double* a = args[Binary::lhs].get_pointer<double>();
        const double* b = args[Binary::rhs].get_pointer<double>();
        CachedErfc erfc;
        for (Index i = range.first; i < range.end; ++i) {
            args[Binary::y].get_pointer<double>()[i] = scalar::log_normal_mass(a[i], b[i], erfc);
        }
    };
    return make_row_kernel(context, type.shape.get_element_count(), 1, map_range, Binary::lhs);
}

Kernel make_binary_gradient_kernel(const CpuContext& context, const BinaryGradient& op,
                                   const Node& node) {
    using Slots = BinaryGradient;
    return dispatch_binary(op.function, node[Slots::dx], [&]<class T>(auto function, T) {
        const auto apply_op = [=, is_lhs = op.is_lhs](const KernelArguments& args, T a, T b,
                                                      Index i) {
            const T y = args[Slots::y].get_pointer<T>()[i];
            const double slope = scalar::evaluate_derivative(function, is_lhs, a, b, y);
            return scalar::apply_chain_rule(args[Slots::dy].get_pointer<T>()[i], slope);
        };
        return make_pairwise_kernel<Slots, T>(context, node, Slots::dx, InputSlot::none, apply_op);
    });
}

// The mask depends on the step and the element index alone, so any partition gives the same bits.
Kernel make_dropout_kernel(const CpuContext& context, const Dropout& op, const Node& node) {
    const auto mask_range = [op](const KernelArguments& args, IndexRange range) {
        const auto step = static_cast<std::uint64_t>(args[Dropout::step][0]);
        const Random random = op.random.derive_stream(step);
        float *x = get_floats(args[Dropout::x]), *y = get_floats(args[Dropout::y]);
        for (Index i = range.first; i < range.end; ++i) {
            const bool is_kept = random.derive_stream(op.first_element + i).uniform() >= op.rate;
            y[i] = static_cast<float>(is_kept ? x[i] / (1 - op.rate) : 0);
        }
    };
    return make_row_kernel(context, node[op.y].get_element_count(), 1, mask_range, op.x);
}

// Chunks start on cache lines, so that each weight is processed by the same instructions, vector or
// scalar, for any chunk count.
Kernel make_optimizer_kernel(const CpuContext& context, const OptimizerStep& op, const Node& node) {
    const Index count = node[op.weight].get_element_count(), line = cache_line_floats;
    const auto update_lines = [=](const KernelArguments& args, IndexRange lines) {
        const Index first = lines.first * line;
        context.simd.update_weights(
            op.hyperparameters, args[op.scalars].get_pointer<double>(),
            args[op.gradient_scale].get_pointer<double>(), get_floats(args[op.gradient], first),
            get_floats(args[op.weight], first), get_floats(args[op.first_moment], first),
            get_floats(args[op.second_moment], first), std::min(count, lines.end * line) - first);
    };
    return make_row_kernel(context, ceil_div(count, line), line, update_lines);
}

}  // namespace

void register_elementwise_kernels(const KernelRegistrar& registrar) {
    const DTypeList dtypes = {DType::f32, DType::f64};
    registrar.register_baseline<Unary>("unary", dtypes, make_unary_kernel);
    registrar.register_baseline<UnaryGradient>("unary", dtypes, make_unary_gradient_kernel);
    registrar.register_baseline<Binary>("binary", dtypes, make_binary_kernel);
    registrar.register_baseline<Binary>("cached_erfc", {DType::f64}, make_normal_mass_kernel);
    registrar.register_baseline<BinaryGradient>("binary", dtypes, make_binary_gradient_kernel);
    registrar.register_baseline<Dropout>("dropout", {DType::f32}, make_dropout_kernel);
    registrar.register_simd<OptimizerStep>("optimizer_step", make_optimizer_kernel);
}

}  // namespace rung::cpu
