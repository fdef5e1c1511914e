// Pretrained backbone weights, and the input normalization that they were trained with.
#pragma once

#include <functional>

#include "models/backbones/backbone.h"
#include "tools/inference/model_file.h"

namespace rung {

// The file in which timm stores the normalization.
inline constexpr char hub_config_name[] = "config.json";

// Receives messages about downloads and skipped tensors. May be empty.
using DownloadCallback = std::function<void(const std::string&)>;

struct PretrainedWeights {
    std::string source;  // for messages
    StateDict tensors;   // under the file's names
    Normalization normalization;
    std::map<std::string, std::string> unsupported_tensors;  // see TensorFile
    std::shared_ptr<const Backbone> backbone;                // set by load_pretrained_weights

    // Call it before building a graph, which then throws if a tensor of the backbone has the wrong
    // shape. All other parameters keep their random initialization.
    void initialize_parameters(Parameters& parameters) const;
};

// Returns the cached model.safetensors of the Hub repository OWNER/NAME, next to its config.json.
std::filesystem::path fetch_hub_weights(const std::string& repository,
                                        const DownloadCallback& on_download);

// A rung model stores its normalization. Other files use the config.json in their directory, or
// else ImageNet's, as all of torchvision's ResNets do.
PretrainedWeights read_pretrained_weights(const std::filesystem::path& path);

// `source` is a safetensors file with torchvision's or timm's names, a rung model or run directory,
// or hf:OWNER/NAME. Throws a config error if its tensor names are not those of the backbone.
PretrainedWeights load_pretrained_weights(const std::string& source, const BackboneConfig& config,
                                          const DownloadCallback& on_message = {});

}  // namespace rung
