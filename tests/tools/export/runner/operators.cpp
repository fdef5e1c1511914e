// Each operator is defined by the value of its result at one multi-index.
#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <stdexcept>

#include "engine/core/format.h"
#include "tests/tools/export/runner/onnx_runner.h"

namespace rung::testing {
namespace {

using Arrays = std::vector<Array>;
using Index = std::int64_t;
using Slice = const std::vector<double>&;

Index count_elements(const Dimensions& shape) {
    return std::accumulate(shape.begin(), shape.end(), Index{1}, std::multiplies<>());
}

Dimensions to_dimensions(const std::vector<double>& values) {
    return {values.begin(), values.end()};
}

Array generate_array(const Dimensions& shape, const auto& compute_element) {
    Array result{shape, std::vector<double>(count_elements(shape))};
    Dimensions index(shape.size());
    for (double& value : result.values) {
        value = compute_element(index);
        for (std::size_t axis = shape.size(); axis-- > 0 && ++index[axis] == shape[axis];) {
            index[axis] = 0;
        }
    }
    return result;
}

// Broadcasts: axes are aligned from the last, and an axis of size 1 is repeated.
double get_element(const Array& array, const Dimensions& index) {
    Index offset = 0;
    const Index* coordinate = index.data() + index.size() - array.shape.size();
    for (const Index size : array.shape) offset = offset * size + *coordinate++ % size;
    return array.values.at(offset);
}

Dimensions broadcast_shapes(Dimensions a, Dimensions b) {
    if (a.size() < b.size()) std::swap(a, b);
    b.insert(b.begin(), a.size() - b.size(), 1);
    for (std::size_t axis = 0; axis < a.size(); ++axis) {
        if (a[axis] == 1) a[axis] = b[axis];
        if (b[axis] != 1 && b[axis] != a[axis])
            throw std::runtime_error(
                format_text("cannot broadcast size {} to {}", b[axis], a[axis]));
    }
    return a;
}

Dimensions replace_dimension(Dimensions sizes, Index axis, Index size) {
    sizes.at(axis) = size;
    return sizes;
}

using Formula = double (*)(double, double, double);
#define FORMULA(name, value)                                                              \
    {name, [](double a, [[maybe_unused]] double b, [[maybe_unused]] double c) -> double { \
         return value;                                                                    \
     }}
// clang-format off
const std::map<std::string, Formula> formulas = {
    FORMULA("Identity", a), FORMULA("Cast", a), FORMULA("Neg", -a), FORMULA("Abs", std::abs(a)),
    FORMULA("Relu", std::max(a, 0.0)), FORMULA("Sqrt", std::sqrt(a)), FORMULA("Exp", std::exp(a)),
    FORMULA("Log", std::log(a)), FORMULA("Tanh", std::tanh(a)), FORMULA("Erf", std::erf(a)),
    FORMULA("Atan", std::atan(a)), FORMULA("IsNaN", std::isnan(a)),
    FORMULA("Add", a + b), FORMULA("Sub", a - b), FORMULA("Mul", a * b), FORMULA("Div", a / b),
    FORMULA("Min", std::isnan(b) ? b : std::min(a, b)),
    FORMULA("Max", std::isnan(b) ? b : std::max(a, b)),
    FORMULA("Greater", a > b), FORMULA("Where", a != 0 ? b : c)};
// clang-format on

Array run_elementwise(const std::string& op, const Arrays& in) {
    Dimensions shape;
    for (const Array& input : in) shape = broadcast_shapes(shape, input.shape);
    const Formula formula = formulas.at(op);
    Array result = generate_array(shape, [&](const Dimensions& index) {
        return formula(get_element(in[0], index), get_element(in[1 % in.size()], index),
                       get_element(in.back(), index));
    });
    result.is_float64 = in[0].is_float64 && op != "Cast";
    return result;
}

// `function` receives the 1-D slice through an index, and the index's position in that slice.
Array map_along_axis(const Array& x, Index axis, Index length, const auto& function) {
    std::vector<double> slice(x.shape.at(axis));
    Array result = generate_array(replace_dimension(x.shape, axis, length), [&](Dimensions index) {
        const Index position = index[axis];
        for (index[axis] = 0; index[axis] < std::ssize(slice); ++index[axis]) {
            slice[index[axis]] = get_element(x, index);
        }
        return function(slice, position);
    });
    result.is_float64 = x.is_float64;
    return result;
}

// Convolution and pooling, over [batch, channels, height, width].
Array run_window_op(const OnnxNode& node, const Arrays& in) {
    const Dimensions kernel = to_dimensions(node.attributes.at("kernel_shape"));
    const Dimensions strides = to_dimensions(node.attributes.at("strides"));
    const Dimensions pads = to_dimensions(node.attributes.at("pads"));
    const Dimensions& from = in[0].shape;
    const bool is_convolution = node.op == "Conv";
    const bool is_max_pool = node.op == "MaxPool";
    const auto get_size = [&](int axis) {
        return (from[2 + axis] + pads[axis] + pads[2 + axis] - kernel[axis]) / strides[axis] + 1;
    };
    const Index kernel_size = kernel[0] * kernel[1];
    const Dimensions shape = {from[0], is_convolution ? in[1].shape[0] : from[1], get_size(0),
                              get_size(1)};
    return generate_array(shape, [&](const Dimensions& to) {
        double total = is_max_pool ? -HUGE_VAL : 0;
        for (Index i = 0; i < (is_convolution ? from[1] : 1) * kernel_size; ++i) {
            const Index channel = is_convolution ? i / kernel_size : to[1];
            const Index y = to[2] * strides[0] - pads[0] + i % kernel_size / kernel[1];
            const Index x = to[3] * strides[1] - pads[1] + i % kernel[1];
            if (y < 0 || y >= from[2] || x < 0 || x >= from[3]) continue;
            const double value =
                in[0].values[((to[0] * from[1] + channel) * from[2] + y) * from[3] + x];
            const double weight = is_convolution ? in[1].values[to[1] * from[1] * kernel_size + i]
                                                 : 1.0 / kernel_size;
            total = is_max_pool ? std::max(total, value) : total + weight * value;
        }
        return total;
    });
}

Array run_gemm(const OnnxNode& node, const Arrays& in) {
    const Index a = node.attributes.at("transA").at(0) != 0;
    const Index b = node.attributes.at("transB").at(0) != 0;
    return generate_array({in[0].shape[a], in[1].shape[1 - b]}, [&](const Dimensions& to) {
        double total = in.size() > 2 ? get_element(in[2], to) : 0;
        for (Index k = 0; k < in[0].shape[1 - a]; ++k) {
            total += get_element(in[0], replace_dimension({k, k}, a, to[0])) *
                     get_element(in[1], replace_dimension({k, k}, 1 - b, to[1]));
        }
        return total;
    });
}

Array run_batch_norm(double epsilon, const Arrays& in) {
    return generate_array(in[0].shape, [&](const Dimensions& to) {
        const auto get_channel = [&](int input) { return in[input].values.at(to[1]); };
        return (get_element(in[0], to) - get_channel(3)) / std::sqrt(get_channel(4) + epsilon) *
                   get_channel(1) +
               get_channel(2);
    });
}

Array run_reshape(Array x, Dimensions shape) {
    std::ranges::replace(shape, -1, -count_elements(x.shape) / count_elements(shape));
    if (count_elements(shape) != count_elements(x.shape))
        throw std::runtime_error(format_text("cannot reshape {} to {}", x.shape, shape));
    x.shape = shape;
    return x;
}

Array run_transpose(const Array& x, const Dimensions& order) {
    Dimensions shape, from(order.size());
    for (const Index axis : order) shape.push_back(x.shape.at(axis));
    return generate_array(shape, [&](const Dimensions& to) {
        for (std::size_t axis = 0; axis < to.size(); ++axis) from[order[axis]] = to[axis];
        return get_element(x, from);
    });
}

Array run_pad(const Array& x, const Dimensions& pads, double fill) {
    Dimensions shape = x.shape;
    for (std::size_t i = 0; i < pads.size(); ++i) shape.at(i % shape.size()) += pads[i];
    return generate_array(shape, [&](Dimensions from) {
        for (std::size_t axis = 0; axis < from.size(); ++axis) {
            from[axis] -= pads[axis];
            if (from[axis] < 0 || from[axis] >= x.shape[axis]) return fill;
        }
        return get_element(x, from);
    });
}

double softmax(Slice slice, Index i) {
    double total = 0;
    for (const double value : slice) total += std::exp(value - slice[i]);
    return 1 / total;
}

}  // namespace

Array run_operator(const OnnxNode& node, const Arrays& in) {
    const std::string& op = node.op;
    const Array& x = in.at(0);
    const auto get_input = [&](int input) { return static_cast<Index>(in.at(input).values.at(0)); };
    const auto get_attribute = [&](const char* name) {
        return static_cast<Index>(node.attributes.at(name).at(0));
    };
    if (op == "Conv" || op == "MaxPool" || op == "AveragePool") return run_window_op(node, in);
    if (op == "Gemm") return run_gemm(node, in);
    if (op == "BatchNormalization") return run_batch_norm(node.attributes.at("epsilon")[0], in);
    if (op == "Reshape") return run_reshape(x, to_dimensions(in.at(1).values));
    if (op == "Transpose") return run_transpose(x, to_dimensions(node.attributes.at("perm")));
    if (op == "Pad") return run_pad(x, to_dimensions(in.at(1).values), in.at(2).values.at(0));
    if (op == "Softmax") return map_along_axis(x, std::ssize(x.shape) - 1, x.shape.back(), softmax);
    if (op == "Expand") {
        return generate_array(broadcast_shapes(x.shape, to_dimensions(in.at(1).values)),
                              [&](const Dimensions& to) { return get_element(x, to); });
    }
    if (op == "Slice") {
        return map_along_axis(x, get_input(3), get_input(2) - get_input(1),
                              [&](Slice slice, Index i) { return slice.at(get_input(1) + i); });
    }
    if (op == "Gather") {
        const Dimensions indices = to_dimensions(in.at(1).values);
        return map_along_axis(x, get_attribute("axis"), std::ssize(indices),
                              [&](Slice slice, Index i) { return slice.at(indices[i]); });
    }
    const auto sum = [](Slice slice, Index) { return std::reduce(slice.begin(), slice.end()); };
    const auto max = [](Slice slice, Index) { return std::ranges::max(slice); };
    const auto argmax = [](Slice s, Index) { return std::ranges::max_element(s) - s.begin(); };
    if (op == "ReduceSum") return map_along_axis(x, get_input(1), 1, sum);
    if (op == "ReduceMax") return map_along_axis(x, get_attribute("axes"), 1, max);
    if (op == "ArgMax") return map_along_axis(x, get_attribute("axis"), 1, argmax);
    if (op == "CumSum") {
        return map_along_axis(x, get_input(1), x.shape.at(get_input(1)), [&](Slice slice, Index i) {
            return get_attribute("reverse") != 0
                       ? std::reduce(slice.begin() + i, slice.end())
                       : std::reduce(slice.begin(), slice.begin() + i + 1);
        });
    }
    return run_elementwise(op, in);
}

}  // namespace rung::testing
