// A model file is self-contained: safetensors weights with torchvision's names, and JSON metadata.
// It has no timestamp, path, thread count or test metric, so a config and seed always give the same
// bytes. A checksum covers the whole file.
#pragma once

#include <array>
#include <filesystem>

#include "data/transforms/preprocessing.h"
#include "engine/io/safetensors.h"
#include "models/uncertainty/calibration.h"
#include "models/uncertainty/conformal.h"
#include "models/uncertainty/mahalanobis.h"

namespace rung {

constexpr int model_format_version = 1;
inline constexpr char model_file_name[] = "model.safetensors";

// Per RGB channel, for values in [0, 1]. The default maps them to [-1, 1].
struct Normalization {
    std::array<double, 3> mean = {0.5, 0.5, 0.5};
    std::array<double, 3> standard_deviation = {0.5, 0.5, 0.5};
};

// Test-time augmentation: the flips that are averaged with the image. `both` gives four views.
enum class FlipTta : std::uint8_t { none, horizontal, vertical, both };
inline const std::vector<std::string> flip_names = {"none", "horizontal", "vertical", "both"};

constexpr Index max_ensemble_members = 100;

struct DecisionPolicy {
    ClassMatrix costs;                       // [true class][decision], or empty
    Index max_interval_width = max_classes;  // in classes; a wider interval is referred
};

// Maps a table column to its element of the OOD descriptor; see ood_detector.h.
struct OodColumnTransform {
    bool is_included = true;
    // If floor > 0, the feature x becomes log(max(x + shift, floor)).
    double shift = 0;
    double floor = 0;
};

struct OodDetector {
    std::vector<OodColumnTransform> columns;
    MahalanobisDetector mahalanobis;  // if empty, every OOD score is 0
};

struct Model {
    Architecture architecture;
    Preprocessing preprocessing;
    Normalization normalization;
    Calibration calibration;
    DecodingRule decoding_rule = DecodingRule::mode;
    Index member_count = 1;
    FlipTta flips = FlipTta::none;
    ConformalPredictor conformal;
    DecisionPolicy decisions;
    OodDetector ood_detector;
    // Short hashes of a sample of the training and validation inputs, to detect their reuse.
    std::vector<std::uint32_t> fingerprints;
    StateDict weights;
    std::filesystem::path source;  // the file name for error messages
};

// Whether safetensors metadata identifies a model, even a corrupt one.
bool is_model_metadata(const std::map<std::string, std::string>& metadata);

void save_model(const std::filesystem::path& path, const Model& model,
                WeightPrecision precision = WeightPrecision::exact);

// `path` is a model file or a run directory. The weights are memory-mapped.
Model load_model(const std::filesystem::path& path);
// The weights point into `bytes`, u8 [size]. `source` is the location in error messages.
Model load_model(const Tensor& bytes, const std::filesystem::path& source);

// Serializes everything except the tensors.
std::map<std::string, std::string> make_model_metadata(const Model& model);

}  // namespace rung
