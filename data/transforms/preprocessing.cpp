#include "data/transforms/preprocessing.h"

#include <nlohmann/json.hpp>

#include "engine/core/error.h"
#include "engine/core/json_checks.h"

namespace rung {

// These keys are part of the model format, and are independent of the member names.
static void visit_fields(LabelEncoder& value, auto visit) {
    visit("classes", value.classes);
    visit("bins", value.bins);
}

static void visit_fields(FieldSelector& value, auto visit) {
    visit("column", value.column);
    visit("pattern", value.pattern);
}

static void visit_fields(SourceSchema& value, auto visit) {
    visit("header", value.has_header);
    visit("columns", value.column_count);
    visit("delimiter", value.delimiter);
    visit("encoding", value.encoding);
    visit("missing", value.missing_values);
    visit("image", value.image);
    visit("label", value.label);
    visit("group", value.group);
    visit("split_column", value.split_column);
}

static void visit_fields(FeatureColumn& value, auto visit) {
    visit("name", value.name);
    visit("numeric", value.is_numeric);
    visit("mean", value.mean);
    visit("deviation", value.standard_deviation);
    visit("flags_missing", value.add_indicator);
    visit("categories", value.categories);
}

static void visit_fields(ImageSize& value, auto visit) {
    visit("width", value.width);
    visit("height", value.height);
}

static void visit_fields(ImageTransform& value, auto visit) {
    visit("size", value.size);
    visit("stored", value.stored_size);
    visit("region", value.region);
    visit("fundus", value.fundus);
    visit("white16", value.white_level_16bit);
}

template <class T>
concept HasFields =
    requires(T& value, void (*visit)(const char*, ...)) { visit_fields(value, visit); };

template <HasFields T>
static void to_json(nlohmann::json& json, T value) {
    visit_fields(value, [&](const char* key, const auto& field) { json[key] = field; });
}

template <HasFields T>
static void from_json(const nlohmann::json& json, T& value) {
    visit_fields(value, [&]<class Field>(const char* key, Field& field) {
        // The only `int` is the 16-bit white level.
        if constexpr (std::is_same_v<Field, Index> || std::is_same_v<Field, int>) {
            field = parse_bounded_integer(json.at(key), key,
                                          std::is_same_v<Field, int> ? UINT16_MAX : INT64_MAX);
        } else {
            json.at(key).get_to(field);
        }
    });
}

namespace {

void check_label_encoder(const LabelEncoder& encoder) {
    const auto& [classes, bins] = encoder;
    if (classes.size() < 2 || classes.size() > max_classes) {
        throw make_model_error("scale has {} classes, expected 2 to {}", classes.size(),
                               max_classes);
    }
    if (!bins.empty() && (bins.size() + 1 != classes.size() || !std::ranges::is_sorted(bins))) {
        throw make_model_error("scale.bins must have {} ascending values, got {}",
                               classes.size() - 1, nlohmann::json(bins).dump());
    }
}

void check_transform(const ColumnTransformer& transformer) {
    for (const FeatureColumn& column : transformer.columns) {
        if (column.standard_deviation > 0 && std::ranges::is_sorted(column.categories)) continue;
        throw make_model_error("column '{}' must have sorted categories and deviation > 0, got {}",
                               column.name, column.standard_deviation);
    }
}

void check_transform(const ImageTransform& transform) {
    for (const auto side : {&ImageSize::width, &ImageSize::height}) {
        const Index size = transform.size.*side, stored = transform.stored_size.*side;
        if (size >= 1 && size <= max_network_side && stored >= size && stored <= 4 * size) continue;
        throw make_model_error(
            "image.size must be in [1, {}] and image.stored 1 to 4 times that, got {} and {}",
            max_network_side, size, stored);
    }
    if (!transform.region.empty() && !is_valid_region(transform.region)) {
        throw make_model_error("image.region must be [left, top, right, bottom] in [0, 1], got {}",
                               nlohmann::json(transform.region).dump());
    }
}

}  // namespace

PreparedInputs InputSpec::allocate_inputs(Index row_count) const {
    if (const auto* table = std::get_if<ColumnTransformer>(&transform)) {
        return {Tensor(DType::f32, {row_count, table->get_feature_count()})};
    }
    const auto [width, height] = std::get<ImageTransform>(transform).stored_size;
    return {Tensor(DType::u16, {row_count, height, width, 3}), std::vector<float>(row_count)};
}

void Preprocessing::set_input(InputTransform transform) {
    const char* name = std::holds_alternative<ImageTransform>(transform) ? "images" : "rows";
    inputs = {{name, std::move(transform)}};
}

const InputSpec& Preprocessing::get_input() const {
    if (inputs.size() != 1)
        throw make_internal_error("expected 1 model input, got {}", inputs.size());
    return inputs[0];
}

const ColumnTransformer& Preprocessing::get_column_transformer() const {
    static const ColumnTransformer empty;
    if (inputs.empty()) return empty;
    const auto* table = std::get_if<ColumnTransformer>(&inputs[0].transform);
    return table != nullptr ? *table : empty;
}

nlohmann::json serialize_preprocessing(const Preprocessing& preprocessing) {
    nlohmann::json json = {{"scale", preprocessing.label_encoder},
                           {"layout", preprocessing.source_schema},
                           {"columns", preprocessing.get_column_transformer().columns}};
    if (const auto* transform = preprocessing.find_image_transform()) json["image"] = *transform;
    return json;
}

Preprocessing deserialize_preprocessing(const nlohmann::json& json) {
    Preprocessing result{json.at("scale").get<LabelEncoder>(),
                         json.at("layout").get<SourceSchema>()};
    check_label_encoder(result.label_encoder);
    ColumnTransformer table{json.at("columns").get<std::vector<FeatureColumn>>()};
    if (json.contains("image") != table.columns.empty()) {
        throw make_model_error("preprocessing must have exactly one of image and columns, got {}",
                               table.columns.empty() ? "neither" : "both");
    }
    result.set_input(json.contains("image") ? InputTransform(json.at("image").get<ImageTransform>())
                                            : std::move(table));
    std::visit([](const auto& transform) { check_transform(transform); },
               result.get_input().transform);
    return result;
}

Tensor make_inference_transforms(const ImageTransform& transform, const PreparedInputs& inputs,
                                 std::span<const std::int32_t> rows) {
    Tensor transforms(DType::f32, {std::ssize(rows), sampling_transform_size});
    float* target = transforms.values<float>().data();
    for (const std::int32_t row : rows) {
        transform.write_full_image_transform(inputs.gains[row], target);
        target += sampling_transform_size;
    }
    return transforms;
}

}  // namespace rung
