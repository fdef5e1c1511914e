#include "tools/training/checkpoint.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "data/schema/text.h"
#include "engine/core/error.h"
#include "engine/distributed/process_group.h"
#include "engine/io/checksum.h"
#include "tools/config/json_text.h"
#include "tools/training/run_directory_error.h"

namespace rung {
namespace {

constexpr char version_key[] = "rung_checkpoint";
constexpr const char* fingerprint_keys[] = {"config", "samples", "inputs",     "labels",
                                            "groups", "sides",   "pretrained", "statistics_sets"};
// The learning rate, the loss, the seconds, and each metric under three decoding rules.
constexpr Index history_columns = 3 + 3 * std::size(history_metric_names);

template <class T>
std::string_view get_byte_view(const T* values, std::size_t count) {
    return {reinterpret_cast<const char*>(values), count * sizeof(T)};
}

template <class T>
std::string hash_vector(const std::vector<T>& values) {
    const std::string_view bytes = get_byte_view(values.data(), values.size());
    return compute_checksum({&bytes, 1});
}

std::string hash_weights(const PretrainedWeights& pretrained) {
    std::vector<std::string_view> chunks = {get_byte_view(&pretrained.normalization, 1)};
    for (const auto& [name, tensor] : pretrained.tensors) {
        chunks.insert(chunks.end(), {name, get_byte_view(tensor.data(), tensor.get_byte_count())});
    }
    return compute_checksum(chunks);
}

// A key that was introduced after the fingerprint was written gets its default.
Config parse_fingerprint_config(const RunFingerprint& fingerprint) {
    const Json json = parse_json_or_string(fingerprint.at("config"));
    std::vector<std::string> sections;
    for (const auto& [key, value] : json.items())
        sections.push_back(key + '=' + format_compact_json(value));
    return apply_overrides({}, sections);
}

Tensor encode_history(const std::vector<EpochRecord>& history) {
    std::vector<double> cells;
    for (const EpochRecord& record : history) {
        cells.insert(cells.end(), {record.learning_rate, record.loss, record.seconds});
        for (const Metrics* metrics : record.get_metric_sets()) {
            for (auto name : history_metric_names) cells.push_back((*metrics)[name].value_or(NAN));
        }
    }
    return Tensor::of({std::ssize(history), history_columns}, cells);
}

std::vector<EpochRecord> decode_history(const Tensor& table, Index member_index) {
    std::vector<EpochRecord> history;
    for (Index row = 0; row < table.get_element_count() / history_columns; ++row) {
        const double* cell = &table.values<double>()[row * history_columns];
        EpochRecord record{.member_index = member_index, .epoch = row + 1};
        for (auto field : {&record.learning_rate, &record.loss, &record.seconds}) *field = *cell++;
        for (Metrics* metrics : record.get_metric_sets()) {
            for (const char* name : history_metric_names) {
                const double value = *cell++;
                metrics->values.push_back({name, std::isnan(value) ? MetricValue() : value});
            }
        }
        history.push_back(std::move(record));
    }
    return history;
}

void add_tensors(TensorFile& file, const std::string& prefix, const StateDict& tensors) {
    for (const auto& [name, tensor] : tensors) file.tensors[prefix + name] = tensor;
}

StateDict extract_tensors(const TensorFile& file, const std::string& prefix) {
    StateDict tensors;
    for (const auto& [name, tensor] : file.tensors) {
        if (name.starts_with(prefix)) tensors[name.substr(prefix.size())] = tensor;
    }
    return tensors;
}

void encode_member(TensorFile& file, Index member_index, const MemberResult& member) {
    const std::string prefix = format_text("member{}/", member_index);
    file.metadata[prefix + "kept_epoch"] = std::to_string(member.selected_epoch);
    file.tensors[prefix + "labels"] = Tensor::of({std::ssize(member.labels)}, member.labels);
    if (!member.history.empty()) file.tensors[prefix + "history"] = encode_history(member.history);
    if (member.selected_epoch == 0) return;
    file.tensors[prefix + "head_parameters"] = member.head_parameters;
    add_tensors(file, prefix + "kept/", member.weights);
}

Index parse_count(const TensorFile& file, const std::string& key) {
    const Index count = std::stoll(file.metadata.at(key));
    if (count < 0) throw make_model_error("{} must be non-negative, got {}", key, count);
    return count;
}

// Copies the tensors, so that the result does not keep the file mapped.
MemberResult decode_member(const TensorFile& file, Index member_index) {
    const std::string prefix = format_text("member{}/", member_index);
    MemberResult member{.selected_epoch = parse_count(file, prefix + "kept_epoch")};
    member.labels.assign_range(file.tensors.at(prefix + "labels").values<std::int32_t>());
    if (file.tensors.contains(prefix + "history")) {
        member.history = decode_history(file.tensors.at(prefix + "history"), member_index);
    }
    if (member.selected_epoch > std::ssize(member.history)) {
        throw make_model_error("{}kept_epoch is {}, but the history has {} epochs", prefix,
                               member.selected_epoch, member.history.size());
    }
    if (member.selected_epoch == 0) return member;
    member.head_parameters = file.tensors.at(prefix + "head_parameters").clone();
    member.weights = extract_tensors(file, prefix + "kept/");
    for (auto& [name, tensor] : member.weights) tensor = tensor.clone();
    return member;
}

Checkpoint decode_checkpoint(const TensorFile& file) {
    Checkpoint checkpoint;
    for (const char* key : fingerprint_keys) checkpoint.fingerprint[key] = file.metadata.at(key);
    const Index finished_count = parse_count(file, "finished_members");
    for (Index index = 0; index < finished_count; ++index) {
        checkpoint.finished_members.push_back(decode_member(file, index));
    }
    if (!file.metadata.contains("steps")) return checkpoint;
    const Tensor sums = file.tensors.at("epoch_so_far").reshape({2});
    checkpoint.in_progress = {.result = decode_member(file, finished_count),
                              .step_count = parse_count(file, "steps"),
                              .loss_sum = sums.elements()[0],
                              .seconds = sums.elements()[1],
                              .averaged_step_count = parse_count(file, "averaged"),
                              .variables = extract_tensors(file, "state/")};
    return checkpoint;
}

}  // namespace

Config reset_runtime_only_keys(Config config) {
    config.about.clear();
    config.data.memory_mb = DataOptions().memory_mb;
    config.train.checkpoint_seconds = TrainOptions().checkpoint_seconds;
    return config;
}

RunFingerprint compute_run_fingerprint(const ResolvedConfig& config, const Dataset& dataset,
                                       const std::optional<PretrainedWeights>& pretrained,
                                       const ProcessGroup* process_group) {
    Config portable = reset_runtime_only_keys(to_config(config));
    DataOptions& data = portable.data;
    data.path = data.validation_path = data.test_path = data.image_directory = "";
    portable.model.weights.clear();
    const bool is_per_rank = process_group && config.train.batch_norm == NormScope::per_rank;
    return {{"config", format_compact_json(serialize_config(portable))},
            {"samples", std::to_string(dataset.hashes.size())},
            {"inputs", hash_vector(dataset.hashes)},
            {"labels", hash_vector(dataset.labels)},
            {"groups", hash_vector(dataset.groups)},
            {"sides", hash_vector(dataset.splits)},
            {"pretrained", pretrained ? hash_weights(*pretrained) : "none"},
            {"statistics_sets", std::to_string(is_per_rank ? process_group->get_world_size() : 1)}};
}

std::optional<std::string> find_fingerprint_difference(const ResolvedConfig& config,
                                                       const RunFingerprint& current,
                                                       const RunFingerprint& stored) {
    const auto is_changed = [&](const char* key) { return current.at(key) != stored.at(key); };
    const auto format_values = [&](const char* key) {
        return format_text("{}, but the stored run has {}", current.at(key),
                           escape_control_characters(stored.at(key)));
    };
    if (const std::string& weights = config.model.weights; is_changed("pretrained")) {
        if (weights.empty()) return "it used pretrained weights, but model.weights is not set";
        return format_text("model.weights ({}) differs from its initial weights", weights);
    }
    const Config configs[] = {parse_fingerprint_config(current), parse_fingerprint_config(stored)};
    if (auto difference = find_first_difference(configs[0], configs[1])) return difference;
    const std::string prefix = describe_data_path(config.data) + " has changed: ";
    if (is_changed("samples")) return prefix + "the sample count is " + format_values("samples");
    if (is_changed("inputs")) return prefix + "the samples or their order differ";
    if (is_changed("labels")) return prefix + "the labels differ";
    if (is_changed("groups")) return prefix + "the groups differ";
    if (is_changed("sides")) return prefix + "the split differs";
    if (!is_changed("statistics_sets")) return std::nullopt;
    return "train.batch_norm is per_rank and the world size is " + format_values("statistics_sets");
}

void write_checkpoint(const std::filesystem::path& path, const Checkpoint& checkpoint) {
    const Index finished_count = std::ssize(checkpoint.finished_members);
    TensorFile file{.metadata = checkpoint.fingerprint};
    file.metadata[version_key] = std::to_string(checkpoint_format_version);
    file.metadata[checksum_key] = "";
    file.metadata["finished_members"] = std::to_string(finished_count);
    for (Index index = 0; index < finished_count; ++index) {
        encode_member(file, index, checkpoint.finished_members[index]);
    }
    if (const std::optional<MemberState>& state = checkpoint.in_progress) {
        encode_member(file, finished_count, state->result);
        add_tensors(file, "state/", state->variables);
        file.metadata["steps"] = std::to_string(state->step_count);
        file.metadata["averaged"] = std::to_string(state->averaged_step_count);
        file.tensors["epoch_so_far"] = Tensor::of<double>({2}, {state->loss_sum, state->seconds});
    }
    write_safetensors(path, file);
}

Checkpoint read_checkpoint(const Tensor& bytes, const std::filesystem::path& path) {
    std::string version;
    try {
        const TensorFile file = read_safetensors(bytes, path.string());
        version = file.metadata.at(version_key);
        if (version == std::to_string(checkpoint_format_version)) {
            version.clear();
            if (verify_checksum(bytes)) return decode_checkpoint(file);
        }
    } catch (const Error&) {
    } catch (const std::logic_error&) {  // an entry is missing or is not a number
    }
    if (!version.empty()) {
        throw RunDirectoryError(
            format_text("{} has checkpoint format {}, expected {}", path.string(),
                        quote_text(version), checkpoint_format_version),
            "Resume with the newer rung that wrote it, overwrite the run",
            /*is_overwritable=*/true);
    }
    throw make_model_error("{} is corrupt: its contents do not match its checksum", path.string())
        .with_hint("Restore it from a backup, or delete it to restart training.");
}

}  // namespace rung
