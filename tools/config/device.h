// Selects the backend and the activation precision.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "engine/core/dtype.h"

namespace rung {

class Backend;
class ProcessGroup;
struct BackboneConfig;

struct DeviceOptions {
    std::string device = "cpu";
    std::string blas = "auto";
    std::string precision = "auto";
};

inline const std::vector<std::string> device_names = {"cpu", "cuda"};
inline const std::vector<std::string> blas_names = {"auto", "openblas"};
inline const std::vector<std::string> precision_names = {"auto", "fp32", "bf16"};

// The threads, processes and GPU that execute a run.
struct ExecutionContext {
    int thread_count = 1;
    ProcessGroup* process_group = nullptr;  // null for a single process
    int device_index = 0;                   // the GPU to use if process_group is null

    // A single-process context on the GPU of this process's local rank.
    ExecutionContext make_local_context(int local_thread_count) const;
};

std::unique_ptr<Backend> make_backend(const DeviceOptions& options,
                                      const ExecutionContext& execution);

// Returns "fp32" or "bf16". "auto" depends on the device and the backbone, never on a timing.
std::string resolve_precision(const DeviceOptions& options, const BackboneConfig& backbone);

DType get_activation_dtype(const DeviceOptions& options, const BackboneConfig& backbone);

}  // namespace rung
