// A ProcessGroup over MPI. Only the thread that initialized it may call it.
#pragma once

#include <memory>

#include "engine/distributed/process_group.h"

namespace rung {

class MpiProcessGroup : public ProcessGroup {
public:
    // The number of processes, including this one, whose CPU affinity overlaps this process's.
    virtual int count_processes_sharing_cores() const = 0;

    // Blocks until all ranks have called it.
    virtual void finalize() = 0;

    // Called by a rank that has failed. Several ranks may fail with the same error, so this returns
    // promptly only on the lowest of them, which then reports the error and calls `abort`.
    virtual void elect_error_reporter() = 0;
    [[noreturn]] virtual void abort(int status) = 0;
};

// Initializes MPI. Call it at most once per process.
std::unique_ptr<MpiProcessGroup> init_mpi_process_group();

}  // namespace rung
