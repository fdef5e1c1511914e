// Builds an ONNX model in opset 13, and serializes it as one protobuf message.
#pragma once

#include <map>
#include <string>
#include <variant>
#include <vector>

#include "engine/core/tensor.h"

namespace rung::onnx {

class ModelBuilder;

// A named tensor of the ONNX graph.
struct ValueInfo {
    ModelBuilder* builder = nullptr;
    std::string name;
};

using Integers = std::vector<Index>;
using Attributes = std::map<std::string, std::variant<Index, float, Integers>>;

// The values of TensorProto.DataType.
enum ElementType : Index { float32 = 1, int64 = 7, float64 = 11 };

class ModelBuilder {
public:
    // The shape of an input or output is a dynamic axis named "batch", followed by `row_shape`.
    ValueInfo add_input(const std::string& name, ElementType type, const Integers& row_shape);
    void add_output(const std::string& name, const ValueInfo& value, const Integers& row_shape);

    // An f64 tensor is stored as float64, and any other as float32.
    ValueInfo add_constant(const Tensor& tensor);
    ValueInfo add_integers(const Integers& values);
    // Stored as float32.
    ValueInfo add_scalar(double value);

    ValueInfo add_operator(const std::string& op, const std::vector<ValueInfo>& inputs,
                           const Attributes& attributes = {});

    // Sets the name prefix of subsequent nodes.
    void set_label(std::string label) { label_ = std::move(label); }
    // Throws an `unsupported` error if the model exceeds protobuf's limit of 2 GB.
    std::string serialize_model(const std::map<std::string, std::string>& metadata) const;

private:
    ValueInfo make_unique_value(const std::string& kind);
    ValueInfo add_initializer(ElementType type, const Integers& shape,
                              std::span<const std::byte> data);
    void add_node(const std::string& op, const std::vector<ValueInfo>& inputs,
                  const ValueInfo& output, const Attributes& attributes);

    std::string graph_;  // the serialized fields of the GraphProto
    std::map<float, ValueInfo> scalars_;
    std::string label_;
    Index name_count_ = 0;
};

// A value or a scalar. At least one operand of an operator must be a value.
struct Operand {
    Operand(ValueInfo value) : value(std::move(value)) {}
    Operand(double scalar) : scalar(scalar) {}

    ValueInfo value;
    double scalar = 0;
};

ValueInfo apply_operator(const std::string& op, const std::vector<Operand>& operands,
                         const Attributes& attributes = {});

inline auto operator-(const ValueInfo& x) { return apply_operator("Neg", {x}); }
inline auto operator+(const Operand& a, const Operand& b) { return apply_operator("Add", {a, b}); }
inline auto operator-(const Operand& a, const Operand& b) { return apply_operator("Sub", {a, b}); }
inline auto operator*(const Operand& a, const Operand& b) { return apply_operator("Mul", {a, b}); }
inline auto operator/(const Operand& a, const Operand& b) { return apply_operator("Div", {a, b}); }
inline auto operator>(const Operand& a, const Operand& b) {
    return apply_operator("Greater", {a, b});
}
inline auto minimum(const Operand& a, const Operand& b) { return apply_operator("Min", {a, b}); }
inline auto maximum(const Operand& a, const Operand& b) { return apply_operator("Max", {a, b}); }
inline auto abs(const ValueInfo& x) { return apply_operator("Abs", {x}); }
inline auto where(const ValueInfo& condition, const Operand& if_true, const Operand& if_false) {
    return apply_operator("Where", {condition, if_true, if_false});
}

// y_i = x_(first + i) for i in [0, count) along an axis of size `length`; `fill` outside x.
struct SliceWindow {
    int rank, axis;
    Index length, first, count;
    double fill = 0;
};
ValueInfo slice_with_padding(ValueInfo x, const SliceWindow& window);

}  // namespace rung::onnx
