// Translates an inference graph to ONNX operators, node by node.
//
// The result differs in three ways. All arithmetic is float32. Values with layout NHWC or OHWI
// become NCHW or OIHW. The batch size is dynamic.
#pragma once

#include "engine/graph/graph.h"
#include "engine/io/onnx_builder.h"

namespace rung::onnx {

// Build the graph for this batch size. It is a prime above any class count, so a first axis of this
// size is the batch axis.
constexpr Index dynamic_batch_size = 1009;

// `inputs` replace the graph's inputs, by name; images among them are float32 in [0, 1]. The rows
// of a batch must be independent. A node that has no ONNX equivalent is an internal error.
std::vector<ValueInfo> translate_graph(ModelBuilder& builder, Graph& graph,
                                       const std::map<std::string, ValueInfo>& inputs,
                                       const std::vector<Value>& outputs);

}  // namespace rung::onnx
