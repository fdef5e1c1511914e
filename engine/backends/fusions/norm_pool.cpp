#include "engine/backends/fusions/norm_pool.h"

#include "engine/ops/pooling.h"

namespace rung {
namespace {

bool is_stem_pool(const Node& node) {
    const auto* op = node.get_op_if<MaxPool>();
    return op != nullptr && op->window.kernel_height == stem_pool_size &&
           op->window.stride == stem_pool_stride && op->window.padding == stem_pool_padding &&
           node[MaxPool::x].get_dtype() != DType::f64;
}

// Rewrites the consumers of the normalized tensor's gradient to read the pooled gradient.
void fuse_backward_pass(NodeSchedule& schedule, const Node& pool_gradient, Value selected_x) {
    using Fused = BatchNormMaxPoolInputGradient;
    const Window& window = pool_gradient.get_op_if<MaxPoolGradient>()->window;
    for (const int index : schedule.find_consumers(pool_gradient[MaxPoolGradient::dx])) {
        Node& node = schedule.nodes[index];
        if (node.get_op_if<BatchNormGradientSums>() != nullptr) {
            node[BatchNormGradientSums::x] = selected_x;
            node[BatchNormGradientSums::dy] = pool_gradient[MaxPoolGradient::dy];
        } else if (const auto* unfused = node.get_op_if<BatchNormInputGradient>()) {
            auto fused = make_window_op<Fused>(window);
            fused.relu = true;
            fused.count = unfused->count;
            node.op = std::make_shared<Fused>(fused);
            node[Fused::dy] = pool_gradient[MaxPoolGradient::dy];
            node.bind_operand({Fused::indices, pool_gradient[MaxPoolGradient::indices]});
        }
    }
}

}  // namespace

void fuse_norm_and_pool(NodeSchedule& schedule) {
    for (Node& pool : schedule.nodes) {
        const int producer = is_stem_pool(pool) ? schedule.find_producer(pool[MaxPool::x]) : -1;
        if (producer < 0 || schedule.find_consumers(pool[MaxPool::x]).size() != 1) continue;
        const Node& norm = schedule.nodes[producer];
        const auto* norm_op = norm.get_op_if<BatchNormApply>();
        if (norm_op == nullptr || !norm_op->relu || norm[BatchNormApply::residual]) continue;

        const Value y = pool[MaxPool::y];
        const std::vector<int> consumers = schedule.find_consumers(pool[MaxPool::indices]);
        const Value indices = consumers.empty() ? Value() : pool[MaxPool::indices];
        const Value selected_x = indices ? schedule.graph.add_value(y.get_type()) : Value();
        for (const int i : consumers) fuse_backward_pass(schedule, schedule.nodes[i], selected_x);
        const auto op = make_window_op<BatchNormMaxPool>(pool.get_op_if<MaxPool>()->window);
        pool = make_node(op, {{op.y, y}, {op.indices, indices}, {op.selected_x, selected_x}},
                         norm.label);
        for (const InputSlot slot : {op.x, op.statistics, op.gamma, op.beta})
            pool.bind_operand({slot, norm[slot]});
    }
    schedule.eliminate_dead_nodes();
}

}  // namespace rung
