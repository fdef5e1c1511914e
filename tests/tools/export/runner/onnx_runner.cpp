// The field numbers are those of onnx.proto.
#include "tests/tools/export/runner/onnx_runner.h"

#include <stdexcept>

namespace rung::testing {
namespace {

constexpr int float_type = 1, int64_type = 7, double_type = 11;

// A protobuf message: the values of each field, by field number.
struct Message {
    std::map<int, std::vector<std::string_view>> bytes;
    std::map<int, Dimensions> integers;

    explicit Message(std::string_view rest) {
        const auto read_varint = [&] {
            std::uint64_t value = 0;
            for (int shift = 0;; shift += 7) {
                const auto byte = static_cast<std::uint8_t>(rest.at(0));
                rest.remove_prefix(1);
                value |= std::uint64_t{byte & 127U} << shift;
                if (byte < 128) return value;
            }
        };
        while (!rest.empty()) {
            const std::uint64_t key = read_varint();
            const auto number = static_cast<int>(key >> 3);
            if (key % 8 == 0) {
                integers[number].push_back(static_cast<std::int64_t>(read_varint()));
                continue;
            }
            const std::size_t size = key % 8 == 2 ? read_varint() : 4;
            bytes[number].push_back(rest.substr(0, size));
            rest = rest.substr(size);
        }
    }

    std::string get_string(int number) const { return std::string(bytes.at(number).at(0)); }
    Message get_child(int number) const { return Message(bytes.at(number).at(0)); }
};

template <class Number>
std::vector<double> decode_numbers(std::string_view raw) {
    std::vector<Number> numbers(raw.size() / sizeof(Number));
    raw.copy(reinterpret_cast<char*>(numbers.data()), numbers.size() * sizeof(Number));
    return {numbers.begin(), numbers.end()};
}

Array read_tensor(Message tensor) {
    const std::int64_t type = tensor.integers.at(2).at(0);
    const std::string raw = tensor.get_string(9);
    if (type == float_type) return {tensor.integers[1], decode_numbers<float>(raw)};
    if (type == int64_type) return {tensor.integers[1], decode_numbers<std::int64_t>(raw)};
    if (type == double_type) return {tensor.integers[1], decode_numbers<double>(raw), true};
    throw std::runtime_error("unsupported tensor data_type " + std::to_string(type));
}

OnnxNode read_node(Message message) {
    OnnxNode node{message.get_string(4),
                  {message.bytes[1].begin(), message.bytes[1].end()},
                  message.get_string(2)};
    for (const std::string_view bytes : message.bytes[5]) {
        Message attribute(bytes);
        const std::int64_t kind = attribute.integers.at(20).at(0);
        const Dimensions& integers = attribute.integers[kind == 2 ? 3 : 8];
        node.attributes[attribute.get_string(1)] =
            kind == 1 ? decode_numbers<float>(attribute.get_string(2))
                      : std::vector<double>(integers.begin(), integers.end());
    }
    return node;
}

}  // namespace

OnnxRunner::OnnxRunner(std::string_view bytes) {
    Message model(bytes);
    for (const std::string_view entry : model.bytes[14]) {
        metadata[Message(entry).get_string(1)] = Message(entry).get_string(2);
    }
    Message graph = model.get_child(7);
    for (const std::string_view node : graph.bytes[1]) nodes.push_back(read_node(Message(node)));
    for (const std::string_view tensor : graph.bytes[5]) {
        constants[Message(tensor).get_string(8)] = read_tensor(Message(tensor));
    }
    input_name = graph.get_child(11).get_string(1);
    output_name = graph.get_child(12).get_string(1);
    const Message type = graph.get_child(11).get_child(2).get_child(1);
    input_is_float64 = type.integers.at(1).at(0) == double_type;
    const std::vector<std::string_view> axes = type.get_child(2).bytes.at(1);
    if (Message(axes.at(0)).get_string(2) != "batch")
        throw std::runtime_error("expected a dynamic first axis named batch");
    for (std::size_t axis = 1; axis < axes.size(); ++axis) {
        input_row_shape.push_back(Message(axes[axis]).integers.at(1).at(0));
    }
}

Array OnnxRunner::run_model(std::vector<double> values) const {
    const auto round_to_dtype = [](Array array) {
        for (double& value : array.values)
            value = array.is_float64 ? value : static_cast<float>(value);
        return array;
    };
    Dimensions shape = input_row_shape;
    auto rows = static_cast<std::int64_t>(values.size());
    for (const std::int64_t size : input_row_shape) rows /= size;
    shape.insert(shape.begin(), rows);

    std::map<std::string, Array> arrays = constants;
    arrays[input_name] = round_to_dtype({shape, std::move(values), input_is_float64});
    for (const OnnxNode& node : nodes) {
        std::vector<Array> operands;
        for (const std::string& name : node.inputs) operands.push_back(arrays.at(name));
        arrays[node.output] = round_to_dtype(run_operator(node, operands));
    }
    return arrays.at(output_name);
}

}  // namespace rung::testing
