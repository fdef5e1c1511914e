// A validated config in which every default has been applied. It is built once per run.
#pragma once

#include "tools/config/config.h"

namespace rung {

struct ResolvedTrainOptions : CommonTrainOptions {
    Index epochs, batch_size;
    double learning_rate, backbone_learning_rate;
    bool has_explicit_backbone_rate;  // config.json lists that key only if the user set it
};

struct ResolvedConfig : CommonConfig {
    SplitOptions split;
    ResolvedTrainOptions train;
    DecisionPolicy decisions;
};

// Throws invalid_config if keys are incompatible with each other or with `schema`.
ResolvedConfig resolve_config(const Config& config, const DataSchema& schema);

// The Config that sets each of these values explicitly, for serialization and comparison.
Config to_config(const ResolvedConfig& resolved);

// data.path for messages, or a description of in-memory data.
std::string describe_data_path(const DataOptions& data);

}  // namespace rung
