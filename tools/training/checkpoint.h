// The state needed to resume a run, and its safetensors serialization.
//
// No generator state is stored: each random number is a function of the seed and the step. The
// scheduler's state is a function of the step and the history.
#pragma once

#include "tools/training/member.h"

namespace rung {

constexpr int checkpoint_format_version = 1;

// Identifies a run by its config and by hashes of its data and pretrained weights. It excludes
// paths, so the files may be moved.
using RunFingerprint = std::map<std::string, std::string>;

RunFingerprint compute_run_fingerprint(const ResolvedConfig& config, const Dataset& dataset,
                                       const std::optional<PretrainedWeights>& pretrained,
                                       const ProcessGroup* process_group);

// Describes the first difference. `current` is the fingerprint of `config`.
std::optional<std::string> find_fingerprint_difference(const ResolvedConfig& config,
                                                       const RunFingerprint& current,
                                                       const RunFingerprint& stored);

// Resets the keys that never affect a result to their defaults.
Config reset_runtime_only_keys(Config config);

struct Checkpoint {
    RunFingerprint fingerprint;
    std::vector<MemberResult> finished_members;
    std::optional<MemberState> in_progress;
};

void write_checkpoint(const std::filesystem::path& path, const Checkpoint& checkpoint);

// `bytes` is the file as u8 [size]. Throws a user error if it is corrupt or has a newer format.
Checkpoint read_checkpoint(const Tensor& bytes, const std::filesystem::path& path);

}  // namespace rung
