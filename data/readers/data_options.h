// The `data.*` keys of a config. An empty value is inferred from the data.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "data/schema/source_schema.h"
#include "data/transforms/augmentation.h"

namespace rung {

// The treatment of class imbalance: none, class weights in the loss, or oversampling.
enum class Balance { none, weights, sampling };

struct SplitFractions {
    double validation = 0.12;
    double test = 0.2;
};

struct DataOptions {
    std::filesystem::path path;
    // Separate sources with the layout of `path`, which is then the training split.
    std::filesystem::path validation_path;
    std::filesystem::path test_path;
    // The base of a table's image paths. The default is the table's directory.
    std::filesystem::path image_directory;

    bool header = true;
    std::string delimiter;
    std::string encoding;

    FieldSelector image;
    FieldSelector label;
    FieldSelector group;
    bool independent = false;  // "group": null

    std::vector<std::string> features;
    std::vector<std::string> ignore;
    std::vector<std::string> categorical;
    std::vector<std::string> missing;

    std::vector<std::string> classes;
    std::vector<double> bins;

    // `data.split` sets one of these. With neither, the predefined split or the default fractions.
    std::string split_column;
    std::optional<SplitFractions> split_fractions;

    std::optional<ImageSize> size;
    std::vector<double> region;  // left, top, right, bottom, as fractions of the image
    bool fundus = false;         // Graham's preprocessing of retinal images
    bool skip_unreadable = false;
    Index memory_mb = 0;  // a larger image cache is a temporary file; 0 is half of the memory

    Augmentation augment;
    Balance balance = Balance::none;
};

}  // namespace rung
