// Batch normalization over all axes but the last, fused with a residual addition and a ReLU:
//
//     y = relu(gamma * x_hat + beta + residual),   x_hat = (x - mean) / sqrt(variance + epsilon)
//
// In each pass the batch reduction and its use are separate nodes, so that a backend can fuse
// either with an adjacent node, and an all-reduce can run between them.
#pragma once

#include "engine/distributed/process_group.h"
#include "engine/graph/graph.h"

namespace rung {

struct BatchNormParameters {
    Value gamma, beta, running_mean, running_variance;  // each is [channels]
    double epsilon = 1e-5;
};

struct PostOps {
    Value residual;
    bool relu = false;
};

// Uses the batch statistics, and updates the running statistics. A batch with one value per channel
// has no variance, so it uses the running statistics instead.
Value batch_norm(Value x, const BatchNormParameters& parameters, const PostOps& post_ops = {},
                 const BatchShard& shard = {});
// Uses the running statistics.
Value batch_norm_inference(Value x, const BatchNormParameters& parameters,
                           const PostOps& post_ops = {});
// Not differentiable.
Value channel_sums(Value x);

constexpr double norm_momentum = 0.1;

// `sums` is f64 [2, channels], of x and of x^2. In f32 the variance would be lost to cancellation.
struct ChannelSums : Op {
    static constexpr InputSlot x{0};
    static constexpr OutputSlot sums{0};

    std::string get_name() const override { return "channel_sums"; }
};

// `statistics` is [2, channels]: the mean and 1 / sqrt(variance + epsilon). It comes from `sums`,
// with the biased variance, while running_variance is updated with the unbiased one. If `sums` is
// null, it comes from the running statistics.
struct BatchNormStatistics : Op {
    static constexpr InputSlot sums{0}, running_mean{1}, running_variance{2};
    static constexpr OutputSlot statistics{0};
    Index count = 0;  // of values per channel in `sums`; 0 if that is null
    double epsilon = 0;

    std::string get_name() const override { return "batch_norm_statistics"; }
    DType get_dispatch_dtype(const Node& node) const override {
        return node[statistics].get_dtype();
    }
    bool mutates_input(InputSlot slot) const override { return count > 0 && slot != sums; }
};

struct BatchNormOp : Op {
    static constexpr InputSlot x{0}, statistics{1}, gamma{2}, beta{3};
    bool relu = false;
    Index count = 0;  // as in BatchNormStatistics

    double get_inverse_count() const { return count > 0 ? 1.0 / static_cast<double>(count) : 0; }
};

// `residual` may be null. The gradient includes the path through the statistics.
struct BatchNormApply : BatchNormOp {
    static constexpr InputSlot residual{4};
    static constexpr OutputSlot y{0};
    ProcessGroup* process_group = nullptr;

    std::string get_name() const override { return "batch_norm_apply"; }
    void build_gradient(BackwardContext& context) const override;
    bool preserves_layout() const override { return true; }
};

// masked_dy is dy where the ReLU is active, and 0 elsewhere. `sums` is f64 [2, channels], of
// masked_dy and of masked_dy * x_hat; dbeta and dgamma are those rows in gamma's dtype. y and
// masked_dy are null unless there is both a residual and a ReLU; the mask then follows from x.
struct BatchNormGradientSums : BatchNormOp {
    static constexpr InputSlot dy{4}, y{5};
    static constexpr OutputSlot masked_dy{0}, sums{1}, dgamma{2}, dbeta{3};

    std::string get_name() const override { return "batch_norm_gradient_sums"; }
};

// dx = gamma / stddev * (masked_dy - sums_0 / count - x_hat * sums_1 / count)
// `relu` is false if dy is already masked. If count is 0, the statistics are independent of x, and
// the last two terms vanish.
struct BatchNormInputGradient : BatchNormOp {
    static constexpr InputSlot dy{4}, sums{5};
    static constexpr OutputSlot dx{0};

    std::string get_name() const override { return "batch_norm_input_gradient"; }
};

}  // namespace rung
