// SIGINT and SIGTERM handling for the commands that train. The process terminates as soon as its
// runs have written their checkpoints, and prints the command that resumes them.
#pragma once

#include <functional>
#include <string>

#include "tools/training/cancellation.h"

namespace rung {

void store_command_line(int argc, const char* const* argv);

// Returns the flags that replace --resume and --overwrite in the resume command.
using ResumeFlagsProvider = std::function<std::string(bool has_checkpoint)>;

// Call at most once. The token lives until the process exits.
CancellationToken& install_signal_handlers(ResumeFlagsProvider flags);

// Returns "To resume:" and the shell-quoted command.
std::string format_resume_command();

// Waits for pending checkpoints, then re-raises the received signal, so that a calling script
// terminates too.
[[noreturn]] void terminate_by_signal();

}  // namespace rung
