// A reference interpreter for ONNX files, which follows the operator specification and rounds each
// result to float32. It shares no code with the exporter.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace rung::testing {

using Dimensions = std::vector<std::int64_t>;

struct Array {
    Dimensions shape;
    std::vector<double> values;
    bool is_float64 = false;
};

struct OnnxNode {
    std::string op;
    std::vector<std::string> inputs;
    std::string output;
    std::map<std::string, std::vector<double>> attributes;
};

Array run_operator(const OnnxNode& node, const std::vector<Array>& inputs);

// For a model with one input and one output.
struct OnnxRunner {
    explicit OnnxRunner(std::string_view bytes);

    // `values` are complete rows of the input's declared shape, and are rounded to its type.
    Array run_model(std::vector<double> values) const;

    std::string input_name, output_name;
    Dimensions input_row_shape;
    bool input_is_float64 = false;
    std::map<std::string, std::string> metadata;
    std::map<std::string, Array> constants;
    std::vector<OnnxNode> nodes;
};

}  // namespace rung::testing
