// A handler may call only async-signal-safe functions, so it wakes a thread that does the rest.
#include "tools/cli/signal_handlers.h"

#include <semaphore.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <thread>
#include <vector>

#include "tools/cli/job.h"
#include "tools/cli/terminal.h"
#include "tools/config/strings.h"

namespace rung {
namespace {

struct SignalState {
    std::vector<std::string> arguments;
    ResumeFlagsProvider get_resume_flags;
    CancellationToken cancellation;
    std::atomic<int> signal = SIGTERM;  // the default is for a rank that another rank cancels
    sem_t semaphore{};
};

// Never destroyed, since a signal may come while the process exits.
SignalState& signal_state = *new SignalState;

void handle_signal(int number) {
    const int outer_errno = errno;
    // SIGINT also terminates a downstream `tee`; the next progress line must not kill the run.
    std::signal(SIGPIPE, SIG_IGN);
    signal_state.signal = number;
    signal_state.cancellation.is_requested = true;
    sem_post(&signal_state.semaphore);
    errno = outer_errno;
}

}  // namespace

void store_command_line(int argc, const char* const* argv) {
    signal_state.arguments.assign(argv, argv + argc);
}

CancellationToken& install_signal_handlers(ResumeFlagsProvider flags) {
    signal_state.get_resume_flags = std::move(flags);
    sem_init(&signal_state.semaphore, 0, 0);
    std::thread([] {
        while (sem_wait(&signal_state.semaphore) != 0) continue;
        terminate_by_signal();
    }).detach();
    for (const int number : {SIGINT, SIGTERM}) std::signal(number, handle_signal);
    return signal_state.cancellation;
}

std::string format_resume_command() {
    std::vector<std::string> arguments;
    for (const std::string& argument : signal_state.arguments) {
        const std::string option = argument.substr(0, argument.find('='));
        if (option != "--resume" && option != "--overwrite")
            arguments.push_back(quote_shell_argument(argument));
    }
    if (const std::string flags =
            signal_state.get_resume_flags(signal_state.cancellation.has_checkpoint);
        !flags.empty()) {
        arguments.insert(std::find(arguments.begin(), arguments.end(), "--"), flags);
    }
    return (get_process_group() == nullptr ? "To resume:\n  "
                                           : "To resume, on the same ranks:\n  ") +
           join_strings(arguments, " ");
}

void terminate_by_signal() {
    // Never unlocked: a second thread that reaches this line blocks until the process exits.
    signal_state.cancellation.unsaved_state_mutex.lock();
    // The newline follows the ^C that a terminal echoes.
    print_message((has_terminal() ? "\nStopped. " : "Stopped. ") + format_resume_command());
    const int number = signal_state.signal;
    std::signal(number, SIG_DFL);
    std::raise(number);
    // PID 1 of a container ignores a signal with the default disposition.
    std::_Exit(128 + number);
}

}  // namespace rung
