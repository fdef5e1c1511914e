// One training step as a compiled program: augmentation, forward pass, loss, backward pass and
// optimizer update. The trainer and the benchmarks both run it.
#pragma once

#include "data/dataset/batch_sampler.h"
#include "engine/nn/optimizer.h"
#include "tools/inference/input_binder.h"

namespace rung {

struct StepOptions {
    Architecture architecture;
    LossConfig loss_config;
    OptimizerOptions optimizer;
    DType precision = DType::f32;
    ProcessGroup* process_group = nullptr;
    bool local_statistics = false;
    const char* batch_size_hint = "set train.batch_size={0}";  // BatchMemoryOptions::hint_format
};

class TrainingStep {
public:
    // `parameters` and `inputs` must outlive it.
    TrainingStep(StepOptions options, Parameters& parameters, InputBinder input_binder,
                 const PreparedInputs& inputs);

    // Every rank passes the same global batch, and processes its own shard of it.
    // Returns the loss of the global batch before the update.
    double run_step(const Batch& batch, double learning_rate);

    // Runs only the forward pass, so no weight changes.
    void update_batch_norm_statistics(const Batch& batch);

    // Compiles on first use; an epoch has at most two batch sizes. See also BatchMemoryOptions.
    Program& get_program(Index batch_size, Index reserved_weight_copies = 0);

    Optimizer& get_optimizer() { return optimizer_; }

private:
    Program compile_program(Index batch_size, bool updates_weights);
    void bind_batch(Program& program, const Batch& batch) const;

    StepOptions options_;
    Parameters& parameters_;
    InputBinder input_binder_;
    const PreparedInputs& inputs_;
    Optimizer optimizer_;
    std::map<Index, Program> programs_, forward_programs_;  // by batch size
};

}  // namespace rung
