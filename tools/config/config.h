// The settings of a run, as the user gave them. keys.cpp has the one table that names these fields.
#pragma once

#include "data/dataset/dataset.h"
#include "engine/nn/lr_scheduler.h"
#include "engine/ops/optimizer_step.h"
#include "tools/config/device.h"
#include "tools/inference/component_json.h"
#include "tools/inference/model_file.h"

namespace rung {

struct ModelOptions {
    BackboneConfig backbone{.name = ""};
    std::string weights;  // a path, or hf:OWNER/NAME
    ComponentConfig head{"normal"};
    DecodingRule decoding_rule = DecodingRule::mode;
    FlipTta flip_tta = FlipTta::none;
};

enum class WeightSelection { best, last, average };
enum class NormScope { global, per_rank };

// The train.* keys whose defaults are constants.
struct CommonTrainOptions : DeviceOptions {
    OptimizerHyperparameters optimizer{.weight_decay = 1e-4};
    double clip_norm = 0;
    LrSchedulerOptions schedule;  // `resolve_config` sets its learning_rate and epochs
    Index seed = 0;
    WeightSelection weight_selection = WeightSelection::best;
    double swa_fraction = 0.5;
    NormScope batch_norm = NormScope::global;
    double checkpoint_seconds = 60;
};

struct TrainOptions : CommonTrainOptions {
    std::optional<Index> epochs, batch_size;
    std::optional<double> learning_rate, backbone_learning_rate;
};

enum class EnsembleKind { seeds, folds };

struct EnsembleOptions {
    Index member_count = 1;
    EnsembleKind kind = EnsembleKind::seeds;

    bool has_folds() const { return kind == EnsembleKind::folds; }
};

constexpr double min_coverage = 0.5, max_coverage = 0.999;

struct IntervalOptions {
    double coverage = 0.9;
    bool per_class = false;
    double conformal_fraction = 0.5;
};

struct DecisionOptions {
    ClassMatrix costs;
    std::optional<Index> max_interval_width;
};

// The fields that have the same type in Config and in ResolvedConfig.
struct CommonConfig {
    std::filesystem::path file;  // the location of errors; may be empty
    std::string about;
    DataOptions data;
    ModelOptions model;
    std::vector<ComponentConfig> loss;
    EnsembleOptions ensemble;
    IntervalOptions intervals;
};

// An empty field is unset. `resolve_config` derives its default from the data.
struct Config : CommonConfig {
    std::optional<Index> split_seed;
    SplitOptions fold;  // its seed is unused
    TrainOptions train;
    DecisionOptions decisions;

    SplitOptions get_split_options() const {
        SplitOptions options = fold;
        options.seed = static_cast<std::uint64_t>(split_seed.value_or(train.seed));
        return options;
    }
};

// Reads a config file, then applies `overrides` of the form KEY=VALUE. Requires data.path.
Config read_config(const std::filesystem::path& file,
                   const std::vector<std::string>& overrides = {});

// Reads the config.json of a run, which has no data.path if the data came from memory.
Config read_stored_config(const std::filesystem::path& file);

// Relative paths in `overrides` are resolved against the working directory.
Config apply_overrides(Config config, const std::vector<std::string>& overrides);

// The keys that are set, with absolute paths. Parsing the result gives an equal config.
Json serialize_config(Config config);

// Describes the first key that differs, as in "train.epochs is 5, but the stored run has 10".
std::optional<std::string> find_first_difference(Config current, Config stored);

}  // namespace rung
