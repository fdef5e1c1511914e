// The order of the keys is their order in config.json and in a checkpoint's metadata.
#include "tools/config/keys.h"

#include "engine/core/format.h"

namespace rung {
namespace {

constexpr Index max_seed = (Index{1} << 53) - 1;
constexpr Index million = 1'000'000;

template <class T>
std::string format_training_default(T TrainingDefaults::* field) {
    const BackboneInfo table = get_backbone_info({get_default_backbone_name(InputKind::table)});
    const BackboneInfo image = get_backbone_info({get_default_backbone_name(InputKind::image)});
    return format_text("{} for tables, {} for images, {} for fine-tuning",
                       table.training_defaults.*field, image.training_defaults.*field,
                       image.fine_tuning_defaults.*field);
}

}  // namespace

std::vector<ConfigKey> bind_config_keys(Config& config) {
    DataOptions& data = config.data;
    Augmentation& augment = data.augment;
    BackboneConfig& backbone = config.model.backbone;
    TrainOptions& train = config.train;
    const auto positive = make_positive_number_parser();
    const auto columns = make_list_parser(make_string_parser("a column"));
    const auto numbers = make_list_parser(make_unbounded_number_parser());
    return {
        {"about", bind_value(config.about, make_string_parser("a string")),
         "A free-text description, such as the source of the data."},
        {"data.path", bind_path(data.path),
         "A table, a table of image paths, an image directory, or a MedMNIST .npz.", "required"},
        {"data.validation_path", bind_path(data.validation_path),
         "A separate validation set in the format of `data.path`, which is then the training set."},
        {"data.test_path", bind_path(data.test_path), "A separate test set, in the same format."},
        {"data.label", bind_field_selector(data.label),
         "The target. A pattern's first capture group is read from each image's relative path.",
         "required, except for class directories or an .npz"},
        {"data.classes", bind_value(data.classes, make_list_parser(make_string_parser("a label"))),
         "The classes in ascending order. Required for non-numeric labels.",
         "the labels in numeric order, with the gaps of an evenly spaced scale filled"},
        {"data.bins", bind_value(data.bins, numbers),
         "Bin edges for a numeric label: each edge starts a new class. Classes are named from 0."},
        {"data.balance", bind_enum(data.balance, {"none", "weights", "sampling"}),
         "Compensates for class imbalance with loss weights or oversampling. Calibration then "
         "restores the class priors."},
        {"data.split", bind_split(data), "Defines the train, validation and test splits.",
         "the data's predefined split, else a stratified split with those fractions"},
        {"data.split_seed", bind_integer(config.split_seed, 0, max_seed),
         "The random seed of the split.", "`train.seed`"},
        {"data.fold", bind_fold(config.fold),
         "Uses one cross-validation fold as the test or validation split. `rung compare` sets it."},
        {"data.group", bind_field_selector(data.group, &data.independent),
         "Identifies samples that must be in the same split, such as one patient's. null declares "
         "the samples independent.",
         "detected from the columns and file names"},

        {"data.header", bind_bool(data.header),
         "Whether the table has a header row. If not, its columns are numbered from 1."},
        {"data.delimiter", bind_value(data.delimiter, make_string_parser("one character, or tab")),
         "The field delimiter.", "detected among comma, semicolon, tab and vertical bar"},
        {"data.encoding",
         bind_value(data.encoding, make_string_parser("a name such as windows-1252")),
         "The character encoding of the table.", "UTF-8"},
        {"data.features", bind_value(data.features, columns), "The feature columns.",
         "all except the label, group, split and identifier columns"},
        {"data.ignore", bind_value(data.ignore, columns), "Columns to exclude from the features."},
        {"data.categorical", bind_value(data.categorical, columns),
         "Columns to treat as categorical even if their values are numeric."},
        {"data.missing", bind_value(data.missing, make_list_parser(make_string_parser("a string"))),
         "Missing-value markers in addition to an empty cell, ?, NA, N/A and NaN."},

        {"data.image", bind_field_selector(data.image),
         "For a table, the column of image paths. For a directory, a pattern that selects paths.",
         "the column that names image files; all images in a directory"},
        {"data.image_folder", bind_path(data.image_directory),
         "The base directory of a table's image paths.", "the table's directory"},
        {"data.size", bind_image_size(data.size), "The network's input size in pixels.",
         "the image size of an .npz, else 224"},
        {"data.region", bind_value(data.region, make_list_parser(make_number_parser(0, 1))),
         "The region of interest, as fractions: [left, top, right, bottom].", "the whole image"},
        {"data.fundus", bind_bool(data.fundus), "Applies Graham's fundus photo preprocessing."},
        {"data.skip_unreadable", bind_bool(data.skip_unreadable),
         "Excludes unreadable images instead of failing."},
        {"data.memory_mb", bind_integer(data.memory_mb, 0, 100 * million),
         "Decoded images above this size are cached in a temporary file. 0 means half the RAM."},
        {"data.augment.flip_horizontal", bind_bool(augment.flip_horizontal),
         "Flips each training image horizontally with probability 0.5."},
        {"data.augment.flip_vertical", bind_bool(augment.flip_vertical),
         "Flips each training image vertically with probability 0.5."},
        {"data.augment.crop", bind_number(augment.crop, 0.25, 1),
         "The size of a random crop, as a fraction of the width and height."},
        {"data.augment.rotate", bind_number(augment.rotate, 0, 180),
         "The maximum rotation in either direction, in degrees."},
        {"data.augment.shear", bind_number(augment.shear, 0, 45),
         "The maximum shear in either direction, in degrees."},
        {"data.augment.shift", bind_number(augment.shift, 0, 0.5),
         "The maximum translation, as a fraction of the width and height."},
        {"data.augment.scale", bind_number(augment.scale, 0, 0.9),
         "Zooms by a factor in [1 - value, 1 + value]."},
        {"data.augment.brightness", bind_number(augment.brightness, 0, 1),
         "Scales brightness by a factor in [1 - value, 1 + value]."},
        {"data.augment.contrast", bind_number(augment.contrast, 0, 1),
         "Scales contrast by a factor in [1 - value, 1 + value]."},
        {"data.augment.saturation", bind_number(augment.saturation, 0, 1),
         "Scales saturation by a factor in [1 - value, 1 + value]."},
        {"data.augment.hue", bind_number(augment.hue, 0, 0.5),
         "The maximum hue rotation, as a fraction of 360 degrees."},

        {"model.backbone", bind_value(backbone.name, make_enum_parser(get_backbone_names())),
         "The feature extractor.",
         format_text("{} for tables, {} for images", get_default_backbone_name(InputKind::table),
                     get_default_backbone_name(InputKind::image))},
        {"model.weights", bind_weights_source(config.model.weights),
         "Pretrained backbone weights: a safetensors file with torchvision's or timm's names, a "
         "rung model, or a Hugging Face repository.",
         "random initialization"},
        {"model.frozen_stages", bind_integer(backbone.frozen_stages, 0, get_max_stage_count()),
         "The number of pretrained stages to freeze. A ResNet has five, including the stem."},
        {"model.hidden",
         bind_value(backbone.hidden, make_list_parser(make_integer_parser(1, max_hidden_width))),
         "The widths of the MLP's hidden layers."},
        {"model.width", bind_integer(backbone.width, 1, max_backbone_width),
         "The channel count of a ResNet's first stage."},
        {"model.dropout", bind_number(backbone.dropout, 0, 0.95),
         "The dropout probability after each MLP layer, or on a ResNet's pooled features."},
        {"model.head", bind_head(config.model.head), "Maps features to class probabilities."},
        {"model.grade", bind_enum(config.model.decoding_rule, get_decoding_rule_names()),
         "The rule that decodes the predicted grade from the probabilities."},
        {"model.flips", bind_enum(config.model.flip_tta, flip_names),
         "Test-time augmentation: averages the head's parameters over these flips. Inference "
         "takes twice as long, or four times with both."},
        {"loss", bind_losses(config.loss),
         "The training loss. The losses in a list are summed, each multiplied by its `weight`.",
         "`ot` plus 0.1 `cross_entropy`, unless the head defines its own loss"},

        {"train.epochs", bind_integer(train.epochs, 1, million), "Passes over the training split.",
         format_training_default(&TrainingDefaults::epochs)},
        {"train.batch_size", bind_integer(train.batch_size, 1, 100 * million),
         "The maximum batch size over all ranks. Batch sizes in an epoch differ by at most one.",
         format_training_default(&TrainingDefaults::batch_size)},
        {"train.learning_rate", bind_value(train.learning_rate, positive),
         "The peak learning rate.", format_training_default(&TrainingDefaults::learning_rate)},
        {"train.backbone_learning_rate", bind_value(train.backbone_learning_rate, positive),
         "A separate peak learning rate for the backbone.", "`train.learning_rate`"},
        {"train.optimizer", bind_enum(train.optimizer.method, {"adam", "adamw", "sgd"}),
         "adam adds the weight decay to the gradient; adamw uses decoupled weight decay."},
        {"train.weight_decay", bind_number(train.optimizer.weight_decay, 0, 10),
         "The weight decay coefficient."},
        {"train.momentum", bind_number(train.optimizer.beta1, 0, 0.9999),
         "SGD's momentum, or Adam's beta1."},
        {"train.clip_norm", bind_number(train.clip_norm, 0, million),
         "Clips the global gradient norm to this value. 0 disables clipping."},
        {"train.schedule",
         bind_enum(train.schedule.policy, {"constant", "cosine", "milestones", "plateau"}),
         "The learning rate schedule. Setting `train.milestones` selects milestones."},
        {"train.warmup_epochs", bind_number(train.schedule.warmup_epochs, 0, million),
         "The length of the learning rate warmup from zero, in epochs."},
        {"train.milestones",
         bind_value(train.schedule.milestones, make_list_parser(make_number_parser(0, million))),
         "The epochs after which the learning rate is reduced."},
        {"train.rate_cut", bind_number(train.schedule.factor, 0, 1),
         "The factor applied to the learning rate at a milestone or a plateau."},
        {"train.patience", bind_integer(train.schedule.patience, 0, million),
         "A plateau is more than this many epochs without an improvement in validation MAE."},

        {"train.keep", bind_enum(train.weight_selection, {"best", "last", "average"}),
         "The weights to save: those of the epoch with the lowest validation MAE, those of the "
         "last epoch, or their stochastic weight average (SWA)."},
        {"train.average_share", bind_number(train.swa_fraction, 0, 1),
         "The final fraction of the training steps that `train.keep=average` averages."},
        {"train.seed", bind_integer(train.seed, 0, max_seed),
         "The random seed for initialization, shuffling, augmentation and dropout."},
        {"train.device", bind_value(train.device, make_enum_parser(device_names)),
         "The training device."},
        {"train.precision", bind_value(train.precision, make_enum_parser(precision_names)),
         "The precision of training activations; weights and validation use fp32. auto is bf16 for "
         "images on cuda, and otherwise fp32. The CPU supports only fp32."},
        {"train.blas", bind_value(train.blas, make_enum_parser(blas_names)),
         "openblas runs every CPU GEMM through OpenBLAS."},
        {"train.batch_norm", bind_enum(train.batch_norm, {"global", "per_rank"}),
         "Under mpirun, whether batch-norm statistics are synchronized across ranks. per_rank "
         "communicates less, but the model then depends on the number of ranks."},
        {"train.checkpoint_seconds", bind_number(train.checkpoint_seconds, 0, million),
         "The interval between checkpoints, in seconds. 0 writes one after every step."},

        {"ensemble.members", bind_integer(config.ensemble.member_count, 1, max_ensemble_members),
         "The number of networks to train on one split. The model averages their head parameters."},
        {"ensemble.over", bind_enum(config.ensemble.kind, {"seeds", "folds"}),
         "Members differ in their seeds. With folds, each also holds out one fold of the training "
         "split for model selection and calibration."},
        {"intervals.coverage", bind_number(config.intervals.coverage, min_coverage, max_coverage),
         "The target probability that the interval from `low` to `high` contains the true grade."},
        {"intervals.per_class", bind_bool(config.intervals.per_class),
         "Guarantees the coverage for each true class, which widens the intervals."},
        {"intervals.set_aside", bind_number(config.intervals.conformal_fraction, 0, 0.9),
         "The fraction of the validation split reserved for conformal calibration. The remainder "
         "selects the epoch and calibrates the probabilities."},
        {"decisions.costs", bind_value(config.decisions.costs, make_list_parser(numbers)),
         "The cost matrix, with a row per true class and a column per decision. Adds `decision`, "
         "the grade of minimum expected cost, to the predictions."},
        {"decisions.widest", bind_integer(config.decisions.max_interval_width, 1, max_classes),
         "A prediction whose interval spans more classes than this is referred for review.",
         "two thirds of the class count"},
    };
}

}  // namespace rung
