// Slices, lookups, broadcasts and sums, one row at a time. A head and its loss have dozens of them,
// which on the reference kernels would take longer than the GEMMs of a small network.
#include <cstring>
#include <numeric>

#include "engine/backends/cpu/kernels.h"
#include "engine/backends/reference/tensor_kernels.h"
#include "engine/ops/layout.h"
#include "engine/ops/reduction.h"

namespace rung::cpu {
namespace {

Kernel make_slice_kernel(const CpuContext& context, const Slice& op, const Node& node) {
    const AxisView x(node[Slice::x].get_shape(), op.axis), y(node[Slice::y].get_shape(), op.axis);
    const Index unit = x.inner * get_element_size(node[Slice::x].get_dtype());
    // The indices along y's axis that are inside x.
    const Index first = op.first;
    const IndexRange kept = {std::max<Index>(0, -first), std::min(y.length, x.length - first)};
    const auto copy_rows = [=](const KernelArguments& args, IndexRange rows) {
        const std::byte* src = args[Slice::x].get_pointer<std::byte>();
        std::byte* dst = args[Slice::y].get_pointer<std::byte>();
        if (kept.size() < y.length) {
            std::memset(dst + rows.first * y.length * unit, 0, rows.size() * y.length * unit);
        }
        for (Index row = rows.first; row < rows.end && kept.size() > 0; ++row) {
            std::memcpy(dst + (row * y.length + kept.first) * unit,
                        src + (row * x.length + first + kept.first) * unit, kept.size() * unit);
        }
    };
    return make_row_kernel(context, y.outer, y.length * y.inner, copy_rows);
}

Kernel make_index_select_kernel(const CpuContext& context, const Op& /*op*/, const Node& node) {
    const Value table = node[IndexSelect::table], indices = node[IndexSelect::indices];
    const Index width = table.get_shape().with_dimension(0, 1).get_element_count();
    const Index bytes = width * get_element_size(table.get_dtype());
    const auto copy_row = [=](const KernelArguments& args, Index row) {
        const Index index = args[IndexSelect::indices].get_pointer<std::int32_t>()[row];
        std::memcpy(args[IndexSelect::y].get_pointer<std::byte>() + row * bytes,
                    args[IndexSelect::table].get_pointer<std::byte>() + index * bytes, bytes);
    };
    return make_per_row_kernel(context, indices.get_element_count(), width, copy_row);
}

// Repeats one value along each row: the gradient of a row sum.
Kernel make_broadcast_kernel(const CpuContext& context, const Op& /*op*/, const Node& node) {
    const Shape &x = node[Broadcast::x].get_shape(), &y = node[Broadcast::y].get_shape();
    if (y.get_rank() == 0 || x != y.with_dimension(-1, 1)) return {};
    const auto fill_row = [columns = y[-1]](const KernelArguments& args, Index row) {
        std::fill_n(args[Broadcast::y].get_pointer<double>() + row * columns, columns,
                    args[Broadcast::x].get_pointer<double>()[row]);
    };
    return make_per_row_kernel(context, x.get_element_count(), y[-1], fill_row);
}

Kernel make_row_sum_kernel(const CpuContext& context, const Sum& op, const Node& node) {
    const AxisView x(node[Sum::x].get_shape(), op.axis);
    if (x.inner != 1) return {};
    const auto sum_row = [=](const KernelArguments& args, Index row) {
        const double* terms = args[Sum::x].get_pointer<double>() + row * x.length;
        args[Sum::y].get_pointer<double>()[row] = std::accumulate(terms, terms + x.length, 0.0);
    };
    return make_per_row_kernel(context, x.outer, x.length, sum_row);
}

// For bias gradients. It accumulates in f32, which would lose precision beyond `max_length` terms.
Kernel make_column_sum_kernel(const CpuContext& context, const Sum& op, const Node& node) {
    const AxisView x(node[Sum::x].get_shape(), op.axis);
    constexpr Index max_length = 1024;
    if (x.length > max_length) return {};
    const auto sum_columns = [=](const KernelArguments& args, Index i) {
        context.simd.copy.sum_arrays(get_floats(args[Sum::x], i * x.length * x.inner), x.inner,
                                     x.length, get_floats(args[Sum::y], i * x.inner), x.inner);
    };
    return make_per_row_kernel(context, x.outer, x.length * x.inner, sum_columns);
}

// An f32 sum of any length, accumulated in f64.
Kernel make_long_sum_kernel(const CpuContext& context, const Sum& op, const Node& node) {
    const Index length = node[Sum::x].get_shape()[op.axis];
    return reference::make_kernel(op, node, make_threaded_loop(context, length));
}

}  // namespace

void register_layout_kernels(const KernelRegistrar& registrar) {
    registrar.register_baseline<Slice>("slice", all_dtypes, make_slice_kernel);
    registrar.register_baseline<IndexSelect>("index_select", all_dtypes, make_index_select_kernel);
    registrar.register_baseline<Broadcast>("row_broadcast", {DType::f64}, make_broadcast_kernel);
    registrar.register_baseline<Sum>("row_sum", {DType::f64}, make_row_sum_kernel);
    registrar.register_baseline<Sum>("long_sum", {DType::f32}, make_long_sum_kernel);
    registrar.register_simd<Sum>("column_sum", make_column_sum_kernel);
}

}  // namespace rung::cpu
