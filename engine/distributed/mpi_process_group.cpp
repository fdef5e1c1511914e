// MPI status codes are not checked: the default error handler prints the error and aborts the job.
#include "engine/distributed/mpi_process_group.h"

#include <mpi.h>
#include <sched.h>

#include <algorithm>
#include <chrono>
#include <climits>
#include <cstdlib>
#include <thread>
#include <vector>

#include "engine/core/error.h"

namespace rung {
namespace {

using namespace std::chrono_literals;

int to_mpi_count(Index count) {
    if (count <= INT_MAX) return static_cast<int>(count);
    throw make_internal_error("element count {} exceeds the MPI limit of {}", count, INT_MAX);
}

MPI_Datatype to_mpi_type(DType dtype) {
    if (dtype == DType::f32) return MPI_FLOAT;
    if (dtype == DType::f64) return MPI_DOUBLE;
    throw make_internal_error("all_reduce: expected dtype f32 or f64, got {}", to_string(dtype));
}

int count_overlapping_affinities(MPI_Comm machine, int local_size) {
    cpu_set_t own_mask;
    CPU_ZERO(&own_mask);
    sched_getaffinity(0, sizeof own_mask, &own_mask);
    std::vector<cpu_set_t> masks(local_size);
    constexpr int mask_bytes = sizeof own_mask;
    MPI_Allgather(&own_mask, mask_bytes, MPI_BYTE, masks.data(), mask_bytes, MPI_BYTE, machine);
    int count = 0;
    for (cpu_set_t& mask : masks) {
        CPU_AND(&mask, &mask, &own_mask);
        if (CPU_COUNT(&mask) > 0) ++count;
    }
    return std::max(count, 1);
}

class WorldProcessGroup : public MpiProcessGroup {
public:
    WorldProcessGroup() {
        int level = 0;
        MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &level);
        if (level < MPI_THREAD_FUNNELED) {
            throw make_unsupported_error("MPI thread level {} is below MPI_THREAD_FUNNELED", level)
                .with_hint("Use an MPI library with thread support, such as Open MPI.");
        }
        MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
        MPI_Comm_size(MPI_COMM_WORLD, &size_);
        MPI_Comm_dup(MPI_COMM_WORLD, &failure_communicator_);

        MPI_Comm machine = MPI_COMM_NULL;
        MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, rank_, MPI_INFO_NULL, &machine);
        MPI_Comm_rank(machine, &local_rank_);
        MPI_Comm_size(machine, &local_size_);
        sharing_count_ = count_overlapping_affinities(machine, local_size_);
        MPI_Comm_free(&machine);
    }

    int get_rank() const override { return rank_; }
    int get_world_size() const override { return size_; }
    int get_local_rank() const override { return local_rank_; }
    int get_local_world_size() const override { return local_size_; }
    int count_processes_sharing_cores() const override { return sharing_count_; }

    void all_reduce(TypedPointer elements, Index count) override {
        MPI_Allreduce(MPI_IN_PLACE, elements.data, to_mpi_count(count), to_mpi_type(elements.dtype),
                      MPI_SUM, MPI_COMM_WORLD);
    }

    void start_all_reduce(TypedPointer elements, Index count) override {
        addresses_.push_back(elements.data);
        const MPI_Datatype type = to_mpi_type(elements.dtype);
        MPI_Iallreduce(MPI_IN_PLACE, elements.data, to_mpi_count(count), type, MPI_SUM,
                       MPI_COMM_WORLD, &requests_.emplace_back());
        // Open MPI progresses asynchronous operations only inside MPI calls.
        int is_complete = 0;
        MPI_Testall(to_mpi_count(std::ssize(requests_)), requests_.data(), &is_complete,
                    MPI_STATUSES_IGNORE);
    }

    void wait_all_reduce(TypedPointer elements) override {
        const auto address = std::ranges::find(addresses_, elements.data);
        if (address == addresses_.end())
            throw make_internal_error(
                "wait_all_reduce: elements.data is {}, expected an address passed to "
                "start_all_reduce",
                static_cast<const void*>(elements.data));
        const auto request = requests_.begin() + (address - addresses_.begin());
        MPI_Wait(&*request, MPI_STATUS_IGNORE);
        requests_.erase(request);
        addresses_.erase(address);
    }

    void broadcast(void* data, Index byte_count) override {
        MPI_Bcast(data, to_mpi_count(byte_count), MPI_BYTE, 0, MPI_COMM_WORLD);
    }

    void finalize() override { MPI_Finalize(); }

    // Each failed rank notifies all higher ranks, then polls for a lower one until a timeout.
    // Nothing blocks on a reply, since the other ranks may be in any state or have exited.
    void elect_error_reporter() override {
        if (rank_ == 0) return;
        for (int higher_rank = rank_ + 1; higher_rank < size_; ++higher_rank) {
            MPI_Request request = MPI_REQUEST_NULL;
            MPI_Isend(nullptr, 0, MPI_BYTE, higher_rank, 0, failure_communicator_, &request);
            MPI_Request_free(&request);
        }
        int has_message = 0;
        for (auto elapsed = 0ms; elapsed < (has_message ? 15s : 3s); elapsed += 10ms) {
            MPI_Iprobe(MPI_ANY_SOURCE, 0, failure_communicator_, &has_message, MPI_STATUS_IGNORE);
            std::this_thread::sleep_for(10ms);
        }
    }

    void abort(int status) override {
        MPI_Abort(MPI_COMM_WORLD, status);
        std::_Exit(status);
    }

private:
    int rank_ = 0, size_ = 1;
    int local_rank_ = 0, local_size_ = 1;
    int sharing_count_ = 1;
    MPI_Comm failure_communicator_ = MPI_COMM_NULL;
    // One entry in each per all-reduce in progress.
    std::vector<void*> addresses_;
    std::vector<MPI_Request> requests_;
};

}  // namespace

std::unique_ptr<MpiProcessGroup> init_mpi_process_group() {
    return std::make_unique<WorldProcessGroup>();
}

}  // namespace rung
