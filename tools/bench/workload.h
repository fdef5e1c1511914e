// The workload of `rung bench`: a training step or a prediction batch, on random in-memory inputs.
#pragma once

#include "engine/backends/cpu/cpu_backend.h"
#include "engine/graph/program.h"
#include "tools/config/device.h"
#include "tools/inference/predictor.h"
#include "tools/training/training_step.h"

namespace rung {

struct WorkloadOptions {
    std::string model = "resnet18";
    int image_size = 224;
    int batch_size = 32;
    int class_count = 8;
    bool infer = false;
    bool local_statistics = false;
    DeviceOptions device{.precision = "fp32"};
};

// The total over all nodes with the same op and kernel and, for GEMM-like ops, the same size.
struct OpProfile {
    std::string op;
    std::string kernel;
    std::string first_label;
    Index call_count = 0;
    double seconds = 0;
    double flops = 0;  // of direct convolution; Winograd performs fewer
    double bytes = 0;

    // Relative to the peak FLOP/s if flops > 0, otherwise to the peak memory bandwidth.
    double compute_peak_fraction(const CpuPeak& peak) const {
        return (flops > 0 ? flops / peak.flops_per_second : bytes / peak.bytes_per_second) /
               seconds;
    }
};

class Workload {
public:
    Workload(const WorkloadOptions& options, const ExecutionContext& context);

    // Returns the seconds per step, over at least `min_step_count` steps and `min_seconds`. Warms
    // up first, for three steps or one second.
    std::vector<double> time_steps(int min_step_count, double min_seconds);
    // Sorted by descending time. Each node's time is the median of five runs.
    std::vector<OpProfile> profile_ops();

    Backend& get_backend() const { return *backend_; }

private:
    // Runs one step, then repeats while should_continue(step_count, seconds) is true on rank 0.
    std::vector<double> repeat_step(const std::function<bool(Index, double)>& should_continue);

    ProcessGroup* process_group_;
    std::unique_ptr<Backend> backend_;
    Model model_;
    PreparedInputs inputs_;
    Batch batch_;
    std::optional<Parameters> parameters_;
    std::optional<TrainingStep> step_;
    std::optional<Predictor> predictor_;
};

}  // namespace rung
