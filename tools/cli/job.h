// The MPI job that this process belongs to. Without mpirun, a job has one process.
#pragma once

#include <string>

namespace rung {

class ProcessGroup;

// Initializes MPI if there are several processes. Afterwards, only rank 0 prints.
void start_job();

// Returns null for a single process.
ProcessGroup* get_process_group();
bool is_first_rank();

// The available cores, divided by the number of ranks that share them.
int get_default_thread_count();

// Both end the job and return the exit status. fail_job aborts all ranks, and exactly one of them
// prints `message`.
int finish_job(int status);
int fail_job(const std::string& message, int status);

}  // namespace rung
