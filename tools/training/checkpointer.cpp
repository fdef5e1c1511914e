#include "tools/training/checkpointer.h"

#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "engine/core/error.h"
#include "engine/core/files.h"
#include "engine/distributed/process_group.h"

namespace rung {
namespace {

namespace fs = std::filesystem;

// The results follow immediately, so less unsaved training than this needs no final checkpoint.
constexpr double min_final_interval_seconds = 1;
constexpr Index max_message_size = Index{1} << 30;
constexpr Index megabyte = 1'000'000;

std::string format_progress(const Checkpoint& checkpoint) {
    if (!checkpoint.in_progress) return "after training";
    const std::size_t member_number = checkpoint.finished_members.size() + 1;
    return format_text("after step {}, in epoch {}{}", checkpoint.in_progress->step_count,
                       checkpoint.in_progress->result.history.size() + 1,
                       member_number > 1 ? format_text(" of member {}", member_number) : "");
}

}  // namespace

RunDirectoryError make_resume_error(const fs::path& directory, const std::string& difference) {
    return {format_text("cannot resume the run in {}: {}", directory.string(), difference),
            "Revert the change, overwrite the run", /*is_overwritable=*/true};
}

bool Checkpointer::is_root_rank() const { return !process_group_ || !process_group_->get_rank(); }

void Checkpointer::begin_run(const ResolvedConfig& config, RunFingerprint fingerprint,
                             ProcessGroup* process_group) {
    interval_seconds_ = config.train.checkpoint_seconds;
    process_group_ = process_group;
    const bool must_resume = options_.policy == ExistingRunPolicy::resume;
    const bool may_resume = must_resume || options_.policy == ExistingRunPolicy::update;
    if (const Tensor bytes = is_enabled() && may_resume ? broadcast_checkpoint_file() : Tensor()) {
        Checkpoint stored = read_checkpoint(bytes, options_.path);
        auto difference = find_fingerprint_difference(config, fingerprint, stored.fingerprint);
        if (!difference) {
            state_ = std::move(stored);
            options_.on_message("Resuming from the checkpoint, " + format_progress(state_) + '.');
        } else if (must_resume) {
            throw make_resume_error(options_.path.parent_path(), *difference);
        }
    }
    state_.fingerprint = std::move(fingerprint);
    time_since_save_ = {};
}

// Null if the file does not exist. The other ranks may have no access to the run directory.
Tensor Checkpointer::broadcast_checkpoint_file() const {
    Tensor bytes = is_root_rank() && fs::exists(options_.path) ? map_file(options_.path) : Tensor();
    if (process_group_ == nullptr) return bytes;
    Index size = bytes ? bytes.get_element_count() : -1;
    process_group_->broadcast(&size, sizeof size);
    if (size >= 0 && !bytes) bytes = Tensor(DType::u8, {size});
    for (Index offset = 0; offset < size; offset += max_message_size) {
        process_group_->broadcast(bytes.data() + offset, std::min(max_message_size, size - offset));
    }
    return bytes;
}

void Checkpointer::check_free_space(Index required_bytes) const {
    if (!is_enabled() || !is_root_rank()) return;
    const fs::path directory = options_.path.parent_path();
    std::error_code error;
    const fs::space_info space = fs::space(directory, error);
    if (error || space.capacity == 0 || !std::cmp_less(space.available, required_bytes)) return;
    throw RunDirectoryError(
        format_text("the disk of {} has {} MB free, but the results need {} MB", directory.string(),
                    space.available / megabyte, ceil_div(required_bytes, megabyte)),
        "Free disk space");
}

// Clocks and cancellation requests differ between ranks, so any rank's request applies to all.
Checkpointer::CheckpointAction Checkpointer::select_checkpoint_action(
    double interval_seconds) const {
    double flags[] = {time_since_save_.get_elapsed_seconds() >= interval_seconds ? 1.0 : 0.0,
                      options_.cancellation && options_.cancellation->is_requested ? 1.0 : 0.0};
    if (process_group_)
        process_group_->all_reduce({reinterpret_cast<std::byte*>(flags), DType::f64}, 2);
    return {.should_save = flags[0] + flags[1] > 0, .should_cancel = flags[1] > 0};
}

void Checkpointer::save_if_due(const std::function<MemberState()>& capture_state) {
    if (!is_enabled()) return;
    const CheckpointAction action = select_checkpoint_action(interval_seconds_);
    if (options_.cancellation != nullptr && !unsaved_state_lock_) {
        // At most one step is unsaved, and the process may already be exiting.
        if (action.should_cancel) throw CancelledError();
        unsaved_state_lock_ = std::shared_lock(options_.cancellation->unsaved_state_mutex);
    }
    if (action.should_save) save_state(capture_state());
    if (!action.should_cancel) return;
    unsaved_state_lock_ = {};
    throw CancelledError();
}

void Checkpointer::end_run() {
    if (!is_enabled()) return;
    const auto action =
        select_checkpoint_action(std::min(interval_seconds_, min_final_interval_seconds));
    if (action.should_save) save_state(std::nullopt);
    has_final_checkpoint_ = action.should_save;
    unsaved_state_lock_ = {};
    if (action.should_cancel) throw CancelledError();
}

void Checkpointer::save_final_checkpoint() {
    if (is_enabled() && !has_final_checkpoint_) write_checkpoint_file();
}

void Checkpointer::save_state(std::optional<MemberState> in_progress) {
    state_.in_progress = std::move(in_progress);
    if (is_root_rank()) write_checkpoint_file();
    state_.in_progress.reset();
    // A barrier: if another rank exited first, mpirun would kill rank 0 during the write.
    if (process_group_) process_group_->all_reduce(Tensor(DType::f64, {1}).elements(), 1);
    time_since_save_ = {};
}

void Checkpointer::write_state(const fs::path& path) const {
    write_checkpoint(path, state_);
    if (options_.cancellation != nullptr) options_.cancellation->has_checkpoint = true;
}

void Checkpointer::write_checkpoint_file() {
    try {
        write_state(options_.path);
        remove_fallback_checkpoint();
    } catch (const Error& error) {
        options_.on_message(format_text("Warning: {} {}", error.what(), write_fallback_file()));
    }
}

// Returns a message that describes the outcome.
std::string Checkpointer::write_fallback_file() {
    try {
        if (fallback_directory_.empty()) {
            std::string name = fs::temp_directory_path() / "rung-checkpoint-XXXXXX";
            if (mkdtemp(name.data()) == nullptr)
                throw make_io_error("cannot create the checkpoint directory {}: {}", name,
                                    std::strerror(errno));
            fallback_directory_ = name;
        }
        const fs::path path = fallback_directory_ / options_.path.filename();
        write_state(path);
        return format_text("Wrote the checkpoint to {} instead. To resume from it, move it into {}",
                           path.string(), options_.path.parent_path().string());
    } catch (const std::runtime_error&) {
        // The removal fails if the directory contains an earlier checkpoint.
        if (std::error_code code; fs::remove(fallback_directory_, code)) fallback_directory_ = "";
        return "Writing to the temporary directory also failed. Any earlier checkpoint is intact.";
    }
}

void Checkpointer::remove_fallback_checkpoint() {
    std::error_code error;
    if (!fallback_directory_.empty()) fs::remove_all(std::exchange(fallback_directory_, {}), error);
}

}  // namespace rung
