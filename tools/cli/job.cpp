#include "tools/cli/job.h"

#include <algorithm>
#include <cstdlib>

#include "engine/core/error.h"
#include "engine/core/platform.h"
#include "engine/distributed/mpi_process_group.h"
#include "tools/cli/terminal.h"

namespace rung {
namespace {

std::unique_ptr<MpiProcessGroup> job;

int read_integer_variable(const char* name) {
    const char* value = std::getenv(name);
    return value == nullptr ? 0 : std::atoi(value);
}

}  // namespace

// MPI initialization takes 0.3 s, so a single process skips it.
void start_job() {
    const bool is_one_of_several = read_integer_variable("OMPI_COMM_WORLD_SIZE") > 1;
#ifdef RUNG_MPI
    const bool from_srun = std::getenv("PMIX_RANK") && read_integer_variable("SLURM_NTASKS") > 1;
    if (is_one_of_several || from_srun) job = init_mpi_process_group();
    set_silent_mode(!is_first_rank());
#else
    if (!is_one_of_several) return;
    if (read_integer_variable("OMPI_COMM_WORLD_RANK") > 0) std::exit(0);
    throw make_unsupported_error("rung was built without MPI, so each rank would repeat the job")
        .with_hint(
            "Run without mpirun, or rebuild: cmake -B build -DRUNG_MPI=ON && cmake --build build");
#endif
}

ProcessGroup* get_process_group() { return job && job->get_world_size() > 1 ? job.get() : nullptr; }

bool is_first_rank() { return !job || job->get_rank() == 0; }

int get_default_thread_count() {
    return std::max(1,
                    get_available_core_count() / (job ? job->count_processes_sharing_cores() : 1));
}

int finish_job(int status) {
    if (job) job->finalize();
    return status;
}

int fail_job(const std::string& message, int status) {
    if (job) job->elect_error_reporter();
    set_silent_mode(false);
    print_message(is_first_rank() ? "rung: " + message
                                  : format_text("rung: on rank {}: {}", job->get_rank(), message));
    if (job) job->abort(status);
    return status;
}

}  // namespace rung
