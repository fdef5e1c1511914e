#include "tools/training/trainer.h"

#include "data/schema/text.h"
#include "engine/core/error.h"
#include "engine/distributed/process_group.h"
#include "tools/evaluation/evaluation.h"
#include "tools/training/checkpointer.h"
#include "tools/training/post_training.h"

namespace rung {
namespace {

Model make_untrained_model(const ResolvedConfig& config, const Dataset& dataset) {
    std::vector<SplitEntry> entries;
    for (std::size_t i = 0; i < dataset.hashes.size(); ++i)
        entries.push_back({.hash = dataset.hashes[i], .split = dataset.splits[i]});
    const DataSchema& schema = dataset.schema;
    return {.architecture = {config.model.backbone, config.model.head, schema.get_class_count()},
            .preprocessing = schema.preprocessing,
            .decoding_rule = config.model.decoding_rule,
            .flips = config.model.flip_tta,
            .conformal = {config.intervals.coverage, config.intervals.per_class},
            .decisions = config.decisions,
            .fingerprints = compute_fingerprints(entries)};
}

void check_ranks_match(const ResolvedConfig& config, const RunFingerprint& fingerprint,
                       ProcessGroup* process_group) {
    if (process_group == nullptr) return;
    for (const auto& [key, value] : fingerprint) {
        const std::uint64_t hash = hash_bytes(value);
        std::uint64_t root_hash = hash;
        process_group->broadcast(&root_hash, sizeof root_hash);
        if (root_hash == hash) continue;
        const std::string files =
            key == "pretrained"
                ? format_text("model.weights ({})", config.model.weights)
                : format_text("{} or {}", config.file.string(), describe_data_path(config.data));
        throw make_data_error("{} differs from rank 0's", files)
            .with_hint("Use identical files on every machine.");
    }
}

std::optional<PretrainedWeights> load_configured_weights(const ModelOptions& model,
                                                         TrainingCallback& callback) {
    if (model.weights.empty()) return std::nullopt;
    return load_pretrained_weights(model.weights, model.backbone,
                                   [&](const std::string& text) { callback.on_message(text); });
}

}  // namespace

void check_same_run_on_all_ranks(const ResolvedConfig& config, const Dataset& dataset,
                                 ProcessGroup* process_group, TrainingCallback& callback) {
    if (process_group == nullptr) return;
    const auto pretrained = load_configured_weights(config.model, callback);
    const auto fingerprint = compute_run_fingerprint(config, dataset, pretrained, process_group);
    check_ranks_match(config, fingerprint, process_group);
}

TrainingResult run_training(const ResolvedConfig& config, const Dataset& dataset,
                            const ExecutionContext& execution, TrainingCallback& callback) {
    Checkpointer disabled;
    return run_training(config, dataset, execution, callback, disabled);
}

TrainingResult run_training(const ResolvedConfig& config, const Dataset& dataset,
                            const ExecutionContext& execution, TrainingCallback& callback,
                            Checkpointer& checkpointer) {
    ProcessGroup* process_group = execution.process_group;
    const auto pretrained = load_configured_weights(config.model, callback);
    const auto fingerprint = compute_run_fingerprint(config, dataset, pretrained, process_group);
    check_ranks_match(config, fingerprint, process_group);
    checkpointer.begin_run(config, fingerprint, process_group);

    // The input binder needs the normalization, which pretrained weights determine.
    Model model = make_untrained_model(config, dataset);
    if (pretrained) model.normalization = pretrained->normalization;
    const auto backend = make_backend(config.train, execution);
    const InputBinder binder(model, dataset.get_input(), *backend);
    const TrainingContext context{config, model,     pretrained, *backend,
                                  binder, execution, callback,   checkpointer};

    const ValidationPartition partition = partition_validation_split(config, dataset);
    const Index count = config.ensemble.member_count;
    std::vector<MemberResult>& members = checkpointer.get_finished_members();
    for (Index index = std::ssize(members); index < count; ++index) {
        const Dataset member_dataset = make_member_dataset(config, dataset, partition, index);
        if (count > 1) callback.on_message(format_text("Member {} of {}.", index + 1, count));
        members.push_back(train_member(context, member_dataset, index));
    }
    checkpointer.end_run();
    return calibrate_and_evaluate(context, dataset, partition, members);
}

}  // namespace rung
