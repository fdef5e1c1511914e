// Writes a checkpoint periodically, on cancellation, and at the end of training.
//
// A failed write never aborts the run, which would lose more progress. The checkpoint goes to a
// temporary directory with a warning, and the next write tries the run directory again.
//
// In a process group, every rank makes the same calls, and only rank 0 accesses files.
#pragma once

#include <functional>
#include <utility>

#include "tools/training/cancellation.h"
#include "tools/training/checkpoint.h"
#include "tools/training/run_directory_error.h"
#include "tools/training/stopwatch.h"

namespace rung {

// The action if the output directory already contains a run. `update` resumes a run with the same
// fingerprint, and overwrites any other.
enum class ExistingRunPolicy { fail, resume, overwrite, update };

struct CheckpointOptions {
    std::filesystem::path path;
    ExistingRunPolicy policy = ExistingRunPolicy::resume;
    CancellationToken* cancellation = nullptr;  // may be null
    std::function<void(const std::string&)> on_message = [](const std::string&) {};
};

class Checkpointer {
public:
    // A disabled checkpointer stores the finished members in memory only.
    Checkpointer() = default;
    explicit Checkpointer(CheckpointOptions options) : options_(std::move(options)) {}

    // Loads the checkpoint if it exists and the policy allows resuming. With the policy `resume`,
    // a fingerprint mismatch throws an error that names the difference.
    void begin_run(const ResolvedConfig& config, RunFingerprint fingerprint,
                   ProcessGroup* process_group);

    bool is_enabled() const { return !options_.path.empty(); }
    // The trainer appends each member when it has finished.
    std::vector<MemberResult>& get_finished_members() { return state_.finished_members; }
    // The loaded state of the next member, if that member had started.
    std::optional<MemberState> take_member_state() { return std::exchange(state_.in_progress, {}); }

    void check_free_space(Index required_bytes) const;

    // Call it after every step. Throws CancelledError, after saving, if cancellation is requested.
    void save_if_due(const std::function<MemberState()>& capture_state);
    // Call it after the last member. The run then has no unsaved state.
    void end_run();

    // After `end_run`, rank 0 calls the first if the results were written, otherwise the second.
    void remove_fallback_checkpoint();
    void save_final_checkpoint();

private:
    struct CheckpointAction {
        bool should_save, should_cancel;
    };

    bool is_root_rank() const;
    Tensor broadcast_checkpoint_file() const;
    CheckpointAction select_checkpoint_action(double interval_seconds) const;
    void save_state(std::optional<MemberState> in_progress);
    void write_state(const std::filesystem::path& path) const;
    void write_checkpoint_file();
    std::string write_fallback_file();

    CheckpointOptions options_;
    double interval_seconds_ = 0;
    ProcessGroup* process_group_ = nullptr;
    Checkpoint state_;
    Stopwatch time_since_save_;
    bool has_final_checkpoint_ = false;
    std::shared_lock<std::shared_mutex> unsaved_state_lock_;
    std::filesystem::path fallback_directory_;
};

RunDirectoryError make_resume_error(const std::filesystem::path& directory,
                                    const std::string& difference);

}  // namespace rung
