#include "tools/export/onnx_export.h"

#include <cmath>
#include <ranges>

#include "data/schema/text.h"
#include "engine/backends/reference/reference_backend.h"
#include "engine/core/format.h"
#include "engine/io/onnx.h"
#include "engine/io/onnx_math.h"
#include "models/heads/head.h"
#include "tools/inference/ensemble.h"
#include "tools/inference/predictor.h"

namespace rung {
namespace {

// The preprocessed ONNX input, and an empty batch of the same type for the engine's graph.
struct GraphInput {
    onnx::ValueInfo samples;
    PreparedInputs prototype;
    std::string description;
};

GraphInput add_image_input(onnx::ModelBuilder& builder, ImageSize size) {
    return {builder.add_input("images", onnx::float32, {3, size.height, size.width}),
            {Tensor(DType::u8, {0, size.height, size.width, 3})},
            format_text("images, float32 [batch, 3, {}, {}]", size.height, size.width)};
}

// Rounding to float32 would change such a column (dates, latitudes) by over 1e-5 of its stddev.
bool needs_float64(const FeatureColumn& column) {
    return column.is_numeric && std::abs(column.mean) > 100 * column.standard_deviation;
}

// A ColumnTransformer as arrays with one element per feature.
struct FeatureTable {
    onnx::Integers column;
    std::vector<double> center, stddev, is_number, is_category, is_indicator;

    explicit FeatureTable(const ColumnTransformer& transformer) {
        for (const auto& [index, source] : std::views::enumerate(transformer.columns)) {
            for (Index i = 0; i < source.get_feature_count(); ++i) {
                const bool indicator = source.add_indicator && i + 1 == source.get_feature_count();
                column.push_back(index);
                center.push_back(source.is_numeric ? source.mean : static_cast<double>(i));
                stddev.push_back(source.standard_deviation);
                is_number.push_back(source.is_numeric && !indicator);
                is_category.push_back(!source.is_numeric && !indicator);
                is_indicator.push_back(indicator);
            }
        }
    }
};

// A numeric cell is its value, a category is its index in the column's list, and missing is NaN.
GraphInput add_table_input(onnx::ModelBuilder& builder, const ColumnTransformer& transformer) {
    using namespace onnx;
    const FeatureTable table(transformer);
    const auto add_vector = [&](const std::vector<double>& values, DType dtype = DType::f32) {
        return builder.add_constant(
            Tensor::of({transformer.get_feature_count()}, values).to_dtype(dtype));
    };
    const bool is_float64 = std::ranges::any_of(transformer.columns, needs_float64);
    const ValueInfo rows = builder.add_input("rows", is_float64 ? float64 : float32,
                                             {std::ssize(transformer.columns)});
    const ValueInfo cells = builder.add_operator(
        "Gather", {rows, builder.add_integers(table.column)}, {{"axis", Index{1}}});
    ValueInfo centered = cells - add_vector(table.center, is_float64 ? DType::f64 : DType::f32);
    if (is_float64) centered = builder.add_operator("Cast", {centered}, {{"to", Index{float32}}});

    const ValueInfo standardized = centered / add_vector(table.stddev);
    const ValueInfo number =
        onnx::minimum(onnx::maximum(standardized, -max_standardized_value), max_standardized_value);
    const ValueInfo features = where(onnx::abs(centered) > 0.5, 0, add_vector(table.is_category)) +
                               number * add_vector(table.is_number);
    std::vector<std::string> names;
    for (const FeatureColumn& column : transformer.columns) names.push_back(column.name);
    return {
        where(builder.add_operator("IsNaN", {centered}), add_vector(table.is_indicator), features),
        {Tensor(DType::f32, {0, transformer.get_feature_count()})},
        format_text("rows, float{} [batch, {}], with the columns in this order: {}",
                    is_float64 ? 64 : 32, names.size(), quote_list(names, 30))};
}

}  // namespace

OnnxExport export_onnx(const Model& model) {
    const Architecture& architecture = model.architecture;
    const ImageTransform* image = model.preprocessing.find_image_transform();
    onnx::ModelBuilder builder;
    const GraphInput input =
        image ? add_image_input(builder, image->stored_size)
              : add_table_input(builder, model.preprocessing.get_column_transformer());

    const auto backend = make_reference_backend();
    Parameters weights(*backend, 0);
    weights.set_initial_state(model.weights, model.source.string());
    Graph graph;
    const Layers layers(graph, weights, Mode::prediction);
    const std::vector<Value> views =
        InputBinder(model, input.prototype).declare_constant_views(graph, onnx::dynamic_batch_size);
    const Value parameters = build_ensemble(model, views, layers).head_parameters;
    graph.set_label("probabilities");
    const Value log_p =
        compute_calibrated_log_probabilities(architecture, model.calibration, parameters);

    const onnx::ValueInfo result =
        onnx::translate_graph(builder, graph, {{"samples", input.samples}}, {log_p})[0];
    // In float32, exp alone would not sum to 1, so Softmax renormalizes.
    onnx::ValueInfo p = builder.add_operator("Softmax", {result});
    if (ConfiguredHead(architecture.head, architecture.classes).head.always_unimodal) {
        p = onnx::enforce_unimodality(p, architecture.classes);
    }
    builder.add_output("probabilities", p, {architecture.classes});

    // The fingerprints reveal information about the training data, and only rung uses them.
    std::map<std::string, std::string> metadata = make_model_metadata(model);
    metadata.erase("fingerprints");
    return {builder.serialize_model(metadata), input.description};
}

}  // namespace rung
