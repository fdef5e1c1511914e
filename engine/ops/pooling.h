// The maximum or the mean of each window, per channel.
#pragma once

#include "engine/ops/window.h"

namespace rung {

Value max_pool(Value x, Index size, Index stride, Index padding);
// The mean includes the zero padding.
Value average_pool(Value x, Index size, Index stride, Index padding);
// [batch, height, width, channels] -> [batch, channels], in f32 if x is bf16.
Value global_average_pool(Value x);

struct PoolingOp : Op {
    Window window;
};

// `indices` is u8: the lowest kernel offset ky * kernel_width + kx that has the maximum.
struct MaxPool : PoolingOp {
    static constexpr InputSlot x{0};
    static constexpr OutputSlot y{0}, indices{1};

    std::string get_name() const override { return "max_pool"; }
    void build_gradient(BackwardContext& context) const override;
};

struct MaxPoolGradient : PoolingOp {
    static constexpr InputSlot dy{0}, indices{1};
    static constexpr OutputSlot dx{0};

    std::string get_name() const override { return "max_pool_gradient"; }
};

struct AveragePool : PoolingOp {
    static constexpr InputSlot x{0};
    static constexpr OutputSlot y{0};

    std::string get_name() const override { return "average_pool"; }
    void build_gradient(BackwardContext& context) const override;
};

struct AveragePoolGradient : PoolingOp {
    static constexpr InputSlot dy{0};
    static constexpr OutputSlot dx{0};

    std::string get_name() const override { return "average_pool_gradient"; }
};

}  // namespace rung
