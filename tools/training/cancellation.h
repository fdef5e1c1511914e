// Cancels runs without losing progress. The caller sets `is_requested`, and may exit the process
// once it has locked `unsaved_state_mutex`. A run holds a shared lock on that mutex while it has
// unsaved state, and releases it after writing a checkpoint.
#pragma once

#include <atomic>
#include <shared_mutex>

#include "engine/core/diagnostic.h"

namespace rung {

struct CancellationToken {
    std::atomic<bool> is_requested = false;
    std::shared_mutex unsaved_state_mutex;
    std::atomic<bool> has_checkpoint = false;  // set once a run with this token has written one
};

// Thrown by a run that has observed the request.
struct CancelledError : Error {
    CancelledError() : Error({.code = ErrorCode::cancelled, .message = "the run was cancelled"}) {}
};

}  // namespace rung
