// Exports a model as one ONNX graph, from pixels or column values to calibrated probabilities.
// docs/embedding.md describes its inputs and outputs.
#pragma once

#include "tools/inference/model_file.h"

namespace rung {

struct OnnxExport {
    std::string bytes;
    std::string input_description;  // its name, type and shape, for display
};

OnnxExport export_onnx(const Model& model);

}  // namespace rung
