// The exit status is 0 on success, 2 for an invalid input or argument, and 1 for any other error.
#include <csignal>
#include <new>

#include "tools/cli/command.h"
#include "tools/cli/signal_handlers.h"
#include "tools/training/run_directory_error.h"

int main(int argc, char** argv) {
    using namespace rung;
    // Exceeding `ulimit -f` then fails the write with a message, instead of killing the process.
    std::signal(SIGXFSZ, SIG_IGN);
    try {
        store_command_line(argc, argv);
        start_job();
        const auto command = parse_command_line(argc, argv);
        const bool should_run = command && (command->is_distributed() || is_first_rank());
        return finish_job(should_run ? command->run_command() : 0);
    } catch (const RunDirectoryError& error) {
        const std::string hint =
            format_text("Options: {}{}--out DIR.", error.can_resume ? "--resume, " : "",
                        error.can_overwrite ? "--overwrite, " : "");
        return fail_job(append_hint(error, hint).what(), 2);
    } catch (const Error& error) {
        if (error.get_code() == ErrorCode::cancelled) terminate_by_signal();
        return fail_job(error.what(), error.is_user_error() ? 2 : 1);
    } catch (const std::bad_alloc&) {
        return fail_job("out of memory. Reduce train.batch_size or data.size.", 1);
    } catch (const std::exception& error) {
        return fail_job(error.what(), 1);
    }
}
