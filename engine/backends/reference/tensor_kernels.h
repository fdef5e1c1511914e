// Elementwise, reduction and layout ops, each as the formula for one element or line of its output.
//
// The backend supplies the loop: loop(count, body) returns a Kernel that calls body(args, i) for
// each i < count, in any order or concurrently. So the GPU also runs this code, for small ops.
#pragma once

#include "engine/graph/kernel_registry.h"
#include "engine/ops/dropout.h"
#include "engine/ops/ops.h"

namespace rung::reference {

inline Kernel allow_in_place(InputSlot slot, Kernel kernel) {
    kernel.in_place_input = slot;
    return kernel;
}

inline Index get_output_size(const Node& node) {
    return node[Op::primary_output].get_element_count();
}

inline BroadcastView make_input_view(const Node& node, InputSlot slot) {
    return {node[slot].get_shape(), node[Op::primary_output].get_shape()};
}

template <class Loop>
Kernel make_kernel(const Unary& op, const Node& node, const Loop& loop) {
    const UnaryFunction function = op.function;
    const auto compute_element = [=] RUNG_HOST_DEVICE(const KernelArguments& args, Index i) {
        args[Unary::y].set(i, scalar::evaluate_function(function, args[Unary::x][i]));
    };
    return allow_in_place(Unary::x, loop(get_output_size(node), compute_element));
}

template <class Loop>
Kernel make_kernel(const UnaryGradient& op, const Node& node, const Loop& loop) {
    using Slots = UnaryGradient;
    const UnaryFunction function = op.function;
    const auto compute_element = [=] RUNG_HOST_DEVICE(const KernelArguments& args, Index i) {
        const double slope =
            scalar::evaluate_derivative(function, args[Slots::x][i], args[Slots::y][i]);
        args[Slots::dx].set(i, scalar::apply_chain_rule(args[Slots::dy][i], slope));
    };
    return allow_in_place(Slots::dy, loop(get_output_size(node), compute_element));
}

template <class Loop>
Kernel make_kernel(const Binary& op, const Node& node, const Loop& loop) {
    const BinaryFunction function = op.function;
    const BroadcastView lhs = make_input_view(node, Binary::lhs);
    const BroadcastView rhs = make_input_view(node, Binary::rhs);
    const auto compute_element = [=] RUNG_HOST_DEVICE(const KernelArguments& args, Index i) {
        const double a = args[Binary::lhs][lhs.get_source_index(i)];
        const double b = args[Binary::rhs][rhs.get_source_index(i)];
        args[Binary::y].set(i, scalar::evaluate_function(function, a, b));
    };
    return allow_in_place(Binary::lhs, loop(get_output_size(node), compute_element));
}

template <class Loop>
Kernel make_kernel(const BinaryGradient& op, const Node& node, const Loop& loop) {
    using Slots = BinaryGradient;
    const BinaryFunction function = op.function;
    const bool is_lhs = op.is_lhs;
    const BroadcastView lhs = make_input_view(node, Slots::lhs);
    const BroadcastView rhs = make_input_view(node, Slots::rhs);
    return loop(get_output_size(node), [=] RUNG_HOST_DEVICE(const KernelArguments& args, Index i) {
        const double a = args[Slots::lhs][lhs.get_source_index(i)];
        const double b = args[Slots::rhs][rhs.get_source_index(i)];
        const double slope = scalar::evaluate_derivative(function, is_lhs, a, b, args[Slots::y][i]);
        args[Slots::dx].set(i, scalar::apply_chain_rule(args[Slots::dy][i], slope));
    });
}

template <class Loop>
Kernel make_kernel(const Dropout& op, const Node& node, const Loop& loop) {
    const double rate = op.rate;
    const Random random = op.random;
    const Index first = op.first_element;
    const auto compute_element = [=] RUNG_HOST_DEVICE(const KernelArguments& args, Index i) {
        const auto step = static_cast<std::uint64_t>(args[Dropout::step][0]);
        const bool is_kept = random.derive_stream(step).derive_stream(first + i).uniform() >= rate;
        args[Dropout::y].set(i, is_kept ? args[Dropout::x][i] / (1 - rate) : 0);
    };
    return allow_in_place(Dropout::x, loop(get_output_size(node), compute_element));
}

template <class Loop>
Kernel make_kernel(const Sum& op, const Node& node, const Loop& loop) {
    const AxisView x(node[Sum::x].get_shape(), op.axis);
    return loop(x.outer * x.inner, [=] RUNG_HOST_DEVICE(const KernelArguments& args, Index line) {
        double total = 0;
        for (Index i = 0; i < x.length; ++i) total += args[Sum::x][x.get_index(line, i)];
        args[Sum::y].set(line, total);
    });
}

template <class Loop>
Kernel make_kernel(const LogSumExp& op, const Node& node, const Loop& loop) {
    const AxisView x(node[LogSumExp::x].get_shape(), op.axis);
    return loop(x.outer * x.inner, [=] RUNG_HOST_DEVICE(const KernelArguments& args, Index line) {
        const auto load_x = [&](Index i) { return args[LogSumExp::x][x.get_index(line, i)]; };
        // After subtracting the maximum, no term overflows and at least one term is 1.
        double shift = -INFINITY;
        for (Index i = 0; i < x.length; ++i)
            shift = scalar::evaluate_function(BinaryFunction::maximum, shift, load_x(i));
        double total = 0;
        for (Index i = 0; i < x.length; ++i) total += std::exp(load_x(i) - shift);
        args[LogSumExp::y].set(line, shift == -INFINITY ? shift : shift + std::log(total));
    });
}

template <class Loop>
Kernel make_kernel(const CumSum& op, const Node& node, const Loop& loop) {
    const AxisView x(node[CumSum::x].get_shape(), op.axis);
    const bool reverse = op.reverse;
    return loop(x.outer * x.inner, [=] RUNG_HOST_DEVICE(const KernelArguments& args, Index line) {
        double total = 0;
        for (Index i = 0; i < x.length; ++i) {
            const Index index = x.get_index(line, reverse ? x.length - 1 - i : i);
            total += args[CumSum::x][index];
            args[CumSum::y].set(index, total);
        }
    });
}

template <class Loop>
Kernel make_kernel(const Broadcast& /*op*/, const Node& node, const Loop& loop) {
    const BroadcastView x = make_input_view(node, Broadcast::x);
    return loop(get_output_size(node), [=] RUNG_HOST_DEVICE(const KernelArguments& args, Index i) {
        args[Broadcast::y].set(i, args[Broadcast::x][x.get_source_index(i)]);
    });
}

template <class Loop>
Kernel make_kernel(const Slice& op, const Node& node, const Loop& loop) {
    const AxisView x(node[Slice::x].get_shape(), op.axis);
    const AxisView y(node[Slice::y].get_shape(), op.axis);
    const Index first = op.first;
    return loop(y.outer * y.inner, [=] RUNG_HOST_DEVICE(const KernelArguments& args, Index line) {
        const Index x_start = x.get_index(line, first);
        const Index y_start = y.get_index(line, 0);
        for (Index i = 0; i < y.length; ++i) {
            const bool is_in_range = first + i >= 0 && first + i < x.length;
            const double value = is_in_range ? args[Slice::x][x_start + i * x.inner] : 0;
            args[Slice::y].set(y_start + i * y.inner, value);
        }
    });
}

template <class Loop>
Kernel make_kernel(const IndexSelect& /*op*/, const Node& node, const Loop& loop) {
    const Index width = AxisView(node[IndexSelect::table].get_shape(), 0).inner;
    return loop(get_output_size(node), [=] RUNG_HOST_DEVICE(const KernelArguments& args, Index i) {
        const auto row = static_cast<Index>(args[IndexSelect::indices][i / width]);
        args[IndexSelect::y].set(i, args[IndexSelect::table][row * width + i % width]);
    });
}

template <class Loop>
Kernel make_kernel(const MatMul& op, const Node& /*node*/, const Loop& loop) {
    const Index columns = op.columns;
    const Index depth = op.depth;
    const Index a_row_stride = op.transpose_a ? 1 : depth;
    const Index a_depth_stride = op.transpose_a ? op.rows : 1;
    const Index b_column_stride = op.transpose_b ? depth : 1;
    const Index b_depth_stride = op.transpose_b ? 1 : columns;
    return loop(op.rows * columns, [=] RUNG_HOST_DEVICE(const KernelArguments& args, Index i) {
        const Index row = i / columns;
        const Index column = i % columns;
        double total = args[MatMul::bias].data != nullptr ? args[MatMul::bias][column] : 0;
        for (Index k = 0; k < depth; ++k) {
            total += args[MatMul::lhs][row * a_row_stride + k * a_depth_stride] *
                     args[MatMul::rhs][column * b_column_stride + k * b_depth_stride];
        }
        args[MatMul::y].set(i, total);
    });
}

}  // namespace rung::reference
