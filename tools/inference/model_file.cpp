#include "tools/inference/model_file.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "data/schema/text.h"
#include "engine/core/error.h"
#include "engine/core/files.h"
#include "engine/core/json_checks.h"
#include "models/heads/head.h"
#include "tools/inference/component_json.h"

namespace rung {

// All keys in this file are part of the model format, and are independent of the member names.
static void to_json(nlohmann::json& json, const OodColumnTransform& value) {
    json = {{"is_watched", value.is_included}, {"shift", value.shift}, {"floor", value.floor}};
}

static void from_json(const nlohmann::json& json, OodColumnTransform& value) {
    value = {json.at("is_watched"), json.at("shift"), json.at("floor")};
}

namespace {

using Metadata = std::map<std::string, std::string>;

constexpr char version_key[] = "rung_format_version";

Json serialize_architecture(const Architecture& architecture) {
    return {{"backbone", architecture.backbone.name},
            {"hidden", architecture.backbone.hidden},
            {"width", architecture.backbone.width},
            {"head", serialize_component(architecture.head)},
            {"classes", architecture.classes}};
}

Architecture deserialize_architecture(const Json& json) {
    Architecture architecture;
    BackboneConfig& backbone = architecture.backbone;
    json.at("backbone").get_to(backbone.name);
    backbone.hidden.clear();
    for (const Json& width : json.at("hidden").get_ref<const Json::array_t&>()) {
        backbone.hidden.push_back(parse_bounded_integer(width, "hidden", max_hidden_width));
    }
    backbone.width = parse_bounded_integer(json.at("width"), "width", max_backbone_width);
    check_backbone_config(backbone);
    architecture.classes = parse_bounded_integer(json.at("classes"), "classes");
    architecture.head = deserialize_component(json.at("head"), get_head_schemas());
    return architecture;
}

// Visits the vectors that are stored as tensors because they are too long for JSON.
void for_each_stored_vector(auto& model, const auto& visit) {
    visit("intervals.scores", model.conformal.scores);
    visit("intervals.labels", model.conformal.labels);
    visit("familiar.mean", model.ood_detector.mahalanobis.mean);
    visit("familiar.factor", model.ood_detector.mahalanobis.cholesky_factor);
}

void extract_stored_vectors(StateDict& tensors, Model& model) {
    for_each_stored_vector(model, [&]<class T>(const char* name, std::vector<T>& values) {
        const auto entry = tensors.extract(name);
        if (entry.empty()) return;
        const Tensor& tensor = entry.mapped();
        if (tensor.get_dtype() != get_dtype_of<T>()) {
            throw make_model_error("tensor {} has dtype {}, expected {}", name,
                                   to_string(tensor.get_dtype()), to_string(get_dtype_of<T>()));
        }
        values.assign_range(tensor.values<T>());
    });
}

// A newer version may use another checksum algorithm, so the version is reported first.
void check_file_integrity(const Tensor& bytes, const Metadata& metadata, const std::string& path) {
    if (!is_model_metadata(metadata)) {
        throw make_model_error("not a rung model: the file has weights but no {}", version_key)
            .with_location(path)
            .with_hint("To fine-tune these weights, set model.weights.");
    }
    const bool is_intact = verify_checksum(bytes);
    const auto version = metadata.find(version_key);
    if (version != metadata.end() && version->second != std::to_string(model_format_version)) {
        throw make_model_error("unsupported format version {}, expected {}",
                               quote_text(version->second), model_format_version)
            .with_location(path)
            .with_hint("Use a newer rung{}.",
                       is_intact ? "" : ", or copy the file again in case it is corrupt");
    }
    if (!is_intact) {
        throw make_model_error("corrupt model file: checksum mismatch")
            .with_location(path)
            .with_hint("Copy the file again, or retrain the model.");
    }
}

void check_size(const char* name, Index actual, Index expected) {
    if (actual == expected) return;
    throw make_model_error("{} has {} elements, expected {}", name, actual, expected);
}

void check_model_consistency(const Model& model) {
    const Preprocessing& preprocessing = model.preprocessing;
    const BackboneConfig& backbone = model.architecture.backbone;
    const Index class_count = model.architecture.classes;
    const bool has_images = preprocessing.find_image_transform() != nullptr;
    if ((get_backbone_info(backbone).input_kind == InputKind::image) != has_images) {
        throw make_model_error("backbone {} expects {}, got the input {}", backbone.name,
                               has_images ? "table rows" : "images",
                               preprocessing.get_input().name);
    }
    check_size("scale.classes", preprocessing.label_encoder.get_class_count(), class_count);
    for (const double value : model.normalization.standard_deviation) {
        if (!(value > 0))
            throw make_model_error("normalization.deviation must be > 0, got {}", value);
    }
    const ConformalPredictor& conformal = model.conformal;
    if (!(conformal.coverage > 0 && conformal.coverage < 1)) {
        throw make_model_error("intervals.coverage must be in (0, 1), got {}", conformal.coverage);
    }
    if (!conformal.thresholds.empty())
        check_size("intervals.thresholds", std::ssize(conformal.thresholds), class_count);
    check_size("intervals.labels", std::ssize(conformal.labels), std::ssize(conformal.scores));
    for (const std::int32_t label : conformal.labels) {
        if (label >= 0 && label < class_count) continue;
        throw make_model_error("intervals.labels must be in [0, {}), got {}", class_count, label);
    }
    const auto& [columns, detector] = model.ood_detector;
    check_size("familiar.factor", std::ssize(detector.cholesky_factor),
               get_cholesky_factor_size(std::ssize(detector.mean)));
    if (!detector.mean.empty())
        check_size("familiar.columns", std::ssize(columns),
                   std::ssize(preprocessing.get_column_transformer().columns));
    const ClassMatrix& costs = model.decisions.costs;
    if (!costs.empty()) check_class_matrix(costs, "costs", class_count);
}

void read_ensemble(const Json& json, Model& model) {
    model.member_count = parse_bounded_integer(json.at("members"), "ensemble.members");
    if (model.member_count < 1 || model.member_count > max_ensemble_members) {
        throw make_model_error("ensemble.members must be in [1, {}], got {}", max_ensemble_members,
                               model.member_count);
    }
    const auto name = json.at("flips").get<std::string>();
    const auto match = std::ranges::find(flip_names, name);
    if (match == flip_names.end()) {
        throw make_model_error("ensemble.flips must be one of {}, got {}", quote_list(flip_names),
                               quote_text(name));
    }
    model.flips = static_cast<FlipTta>(match - flip_names.begin());
}

Model parse_model_metadata(const Metadata& metadata) {
    const auto get_entry = [&](const char* key) -> const std::string& {
        if (!metadata.contains(key)) throw make_model_error("missing metadata key \"{}\"", key);
        return metadata.at(key);
    };
    const auto get_json_text = [&](const char* key) -> const std::string& {
        check_json_limits(get_entry(key));
        return get_entry(key);
    };
    get_entry(version_key);
    Model model{deserialize_architecture(Json::parse(get_json_text("architecture"))),
                deserialize_preprocessing(nlohmann::json::parse(get_json_text("preprocessing")))};
    const Json normalization = Json::parse(get_json_text("normalization"));
    normalization.at("mean").get_to(model.normalization.mean);
    normalization.at("deviation").get_to(model.normalization.standard_deviation);
    Json::parse(get_json_text("calibration")).get_to(model.calibration);
    for (const Json& hash : Json::parse(get_json_text("fingerprints")).get<Json::array_t>()) {
        model.fingerprints.push_back(parse_bounded_integer(hash, "fingerprints", UINT32_MAX));
    }
    model.decoding_rule = parse_decoding_rule(get_entry("grade"));
    read_ensemble(Json::parse(get_json_text("ensemble")), model);
    const Json intervals = Json::parse(get_json_text("intervals"));
    intervals.at("coverage").get_to(model.conformal.coverage);
    intervals.at("per_class").get_to(model.conformal.per_class);
    intervals.at("thresholds").get_to(model.conformal.thresholds);
    const Json decisions = Json::parse(get_json_text("decisions"));
    decisions.at("costs").get_to(model.decisions.costs);
    model.decisions.max_interval_width = parse_bounded_integer(decisions.at("widest"), "widest");
    const nlohmann::json detector = nlohmann::json::parse(get_json_text("familiar"));
    detector.at("limit").get_to(model.ood_detector.mahalanobis.threshold);
    detector.at("columns").get_to(model.ood_detector.columns);
    return model;
}

}  // namespace

Metadata make_model_metadata(const Model& model) {
    const Json normalization = {{"mean", model.normalization.mean},
                                {"deviation", model.normalization.standard_deviation}};
    const Json ensemble = {{"members", model.member_count},
                           {"flips", flip_names[std::to_underlying(model.flips)]}};
    const Json intervals = {{"coverage", model.conformal.coverage},
                            {"per_class", model.conformal.per_class},
                            {"thresholds", model.conformal.thresholds}};
    const Json decisions = {{"costs", model.decisions.costs},
                            {"widest", model.decisions.max_interval_width}};
    const nlohmann::json detector = {{"limit", model.ood_detector.mahalanobis.threshold},
                                     {"columns", model.ood_detector.columns}};
    return {
        {version_key, std::to_string(model_format_version)},
        {"architecture", serialize_architecture(model.architecture).dump()},
        {"preprocessing", serialize_preprocessing(model.preprocessing).dump()},
        {"normalization", normalization.dump()},
        {"calibration", Json(model.calibration).dump()},
        {"grade", get_decoding_rule_names()[std::to_underlying(model.decoding_rule)]},
        {"ensemble", ensemble.dump()},
        {"intervals", intervals.dump()},
        {"decisions", decisions.dump()},
        {"familiar", detector.dump()},
        {"fingerprints", Json(model.fingerprints).dump()},
    };
}

// Two keys are tested, since a single bit flip can corrupt only one.
bool is_model_metadata(const Metadata& metadata) {
    return metadata.contains(version_key) || metadata.contains("fingerprints");
}

void save_model(const std::filesystem::path& path, const Model& model, WeightPrecision precision) {
    TensorFile file{model.weights, make_model_metadata(model)};
    file.metadata[checksum_key] = "";
    for_each_stored_vector(model, [&](const char* name, const auto& values) {
        if (!values.empty()) file.tensors[name] = Tensor::of({std::ssize(values)}, values);
    });
    write_safetensors(path, file, precision);
}

Model load_model(const std::filesystem::path& path) {
    std::error_code ignored;
    const auto file = std::filesystem::is_directory(path, ignored) ? path / model_file_name : path;
    if (!std::filesystem::exists(file, ignored)) {
        throw make_model_error("model file {} does not exist", file.string())
            .with_hint("Specify a model file, or the directory of a finished training run.");
    }
    return load_model(map_file(file), file);
}

Model load_model(const Tensor& bytes, const std::filesystem::path& source) {
    TensorFile file = read_safetensors(bytes, source.string());
    check_file_integrity(bytes, file.metadata, source.string());
    const auto make_metadata_error = [&](std::string_view reason) {
        return make_model_error("corrupt metadata ({})",
                                escape_control_characters(reason.substr(0, 300)))
            .with_location(source.string())
            .with_hint("Copy the file again.");
    };
    try {
        Model model = parse_model_metadata(file.metadata);
        extract_stored_vectors(file.tensors, model);
        check_model_consistency(model);
        model.weights = std::move(file.tensors);
        model.source = source;
        return model;
    } catch (const Error& error) {
        if (!error.is_user_error()) throw;
        throw make_metadata_error(error.get_diagnostic().message);
    } catch (const Json::exception& error) {
        throw make_metadata_error(error.what());
    }
}

}  // namespace rung
