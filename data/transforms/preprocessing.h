// The data description in a model file: the classes, the source schema and the input transforms.
// It contains no path, and no value derived from the test split.
#pragma once

#include <map>
#include <nlohmann/json_fwd.hpp>
#include <variant>

#include "data/schema/label_encoder.h"
#include "data/schema/source_schema.h"
#include "data/transforms/column_transformer.h"
#include "data/transforms/image_transform.h"

namespace rung {

// Transformed inputs, one row per sample.
struct PreparedInputs {
    // f32 [samples, features], or u8 or u16 [samples, height, width, 1 or 3] for `sample_images`.
    Tensor values;
    std::vector<float> gains;  // only for images; see ImageTransform::compute_gain

    Index get_sample_count() const { return values.get_shape()[0]; }
};

struct InputBatch {
    PreparedInputs inputs;
    std::map<Index, Diagnostic> errors;  // by row index, for the rows that could not be read
};

using InputTransform = std::variant<ImageTransform, ColumnTransformer>;

struct InputSpec {
    std::string name;
    InputTransform transform;

    // Returns `row_count` zeroed rows whose type can represent any input of this spec.
    PreparedInputs allocate_inputs(Index row_count) const;
};

struct Preprocessing {
    LabelEncoder label_encoder;
    SourceSchema source_schema;
    std::vector<InputSpec> inputs;  // model format 1 stores exactly one

    // Replaces `inputs` by a single input named "images" or "rows".
    void set_input(InputTransform transform);
    // Throws an internal error unless there is exactly one input.
    const InputSpec& get_input() const;

    // Returns null if there is no image input.
    auto* find_image_transform(this auto&& self) {
        return self.inputs.empty() ? nullptr
                                   : std::get_if<ImageTransform>(&self.inputs[0].transform);
    }
    // The result has no columns if there is no table input.
    const ColumnTransformer& get_column_transformer() const;
};

nlohmann::json serialize_preprocessing(const Preprocessing& preprocessing);
// Throws a user error or a JSON exception for values that `serialize_preprocessing` never writes.
Preprocessing deserialize_preprocessing(const nlohmann::json& json);

// Returns the sampling transforms without augmentation, f32 [rows, 18], for `rows` of `inputs`.
Tensor make_inference_transforms(const ImageTransform& transform, const PreparedInputs& inputs,
                                 std::span<const std::int32_t> rows);

}  // namespace rung
