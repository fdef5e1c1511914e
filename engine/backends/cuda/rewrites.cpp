#include "engine/backends/cuda/rewrites.h"

#include <map>

#include "engine/backends/fusions/norm_pool.h"
#include "engine/ops/convolution.h"
#include "engine/ops/optimizer_step.h"

namespace rung::cuda {
namespace {

// Otherwise every kernel that reads a program input would read host memory over the bus.
void copy_inputs_to_device(NodeSchedule& schedule) {
    std::vector<Node> copies;
    std::map<int, Value> on_device;
    for (Node& node : schedule.nodes) {
        for (Value& input : node.inputs) {
            if (!input || schedule.graph.get_source(input).input_name.empty()) continue;
            Value& copy = on_device[input.get_id()];
            if (!copy) {
                copy = schedule.graph.add_value(input.get_type());
                copies.push_back(make_node(Copy(), {{Copy::x, input}, {Copy::y, copy}}, "input"));
            }
            input = copy;
        }
    }
    schedule.nodes.insert_range(schedule.nodes.begin(), copies);
}

// Does not apply if an all-reduce separates the two nodes.
void fuse_statistics(NodeSchedule& schedule) {
    for (Node& node : schedule.nodes) {
        const auto* op = node.get_op_if<BatchNormStatistics>();
        if (op == nullptr || !node[op->sums]) continue;
        const Node& sums = schedule.nodes[schedule.find_producer(node[op->sums])];
        if (!sums.get_op_if<ChannelSums>() || sums.get_dispatch_dtype() == DType::f64) continue;
        BatchStatistics fused;
        fused.epsilon = op->epsilon;
        node = make_node(fused,
                         {{fused.x, sums[ChannelSums::x]},
                          {fused.running_mean, node[op->running_mean]},
                          {fused.running_variance, node[op->running_variance]},
                          {fused.statistics, node[op->statistics]}},
                         node.label);
    }
}

bool should_fold(const Window& window, DType dtype) {
    return window.in_channels <= 4 && window.kernel_width > 1 && dtype != DType::f64;
}

Folding make_folding_plan(const Window& w, bool is_weight) {
    const Index segment_size = w.kernel_width * w.in_channels;
    const Index kernel_height = ceil_div(w.kernel_height, w.stride);
    const auto to_int = [](Index size) { return static_cast<int>(size); };
    return {.image_count = to_int(is_weight ? w.out_channels : w.batch),
            .height = to_int(is_weight ? w.kernel_height : w.in_height),
            .width = to_int(is_weight ? w.kernel_width : w.in_width),
            .channels = to_int(w.in_channels),
            .folded_height = to_int(is_weight ? kernel_height : w.out_height + kernel_height - 1),
            .folded_width = to_int(is_weight ? 1 : w.out_width),
            .stride = to_int(w.stride),
            .padding = to_int(is_weight ? 0 : w.padding),
            .segment_size = to_int(segment_size),
            .padded_size = to_int(round_up(segment_size, 16))};
}

template <class SomeOp>
std::shared_ptr<Op> make_folded_op(SomeOp op) {
    const Shape shape = make_folding_plan(op.window, false).get_folded_shape();
    op.window.kernel_height = make_folding_plan(op.window, true).folded_height;
    op.window.in_height = shape[1];
    op.window.in_width = shape[2];
    op.window.in_channels = shape[3];
    op.window.kernel_width = op.window.stride = 1;
    op.window.padding = 0;
    return std::make_shared<SomeOp>(op);
}

// cuDNN needs one dtype for a convolution's three tensors. Inputs with few channels are folded.
class ConvolutionLowering {
public:
    explicit ConvolutionLowering(Graph& graph) : graph_(graph) {}

    std::vector<Node> lower_nodes(std::vector<Node> nodes) && {
        for (Node& node : nodes) {
            label_ = node.label;
            if (const auto* op = node.get_op_if<ConvolutionWeightGradient>()) {
                lower_weight_gradient(*op, node);
                continue;
            }
            if (const auto* op = node.get_op_if<Convolution>()) lower_forward(*op, node);
            if (const auto* op = node.get_op_if<ConvolutionInputGradient>()) {
                node[op->weight] = cast_weight(node[op->weight], node[op->dy].get_dtype());
            }
            nodes_.push_back(node);
        }
        return std::move(nodes_);
    }

private:
    Node make_unary_node(const auto& op, Value x, Value y) const {
        return make_node(op, {{op.x, x}, {op.y, y}}, label_);
    }

    Value cast_weight(Value weight, DType dtype) {
        if (weight.get_dtype() == dtype) return weight;
        Value& cast = cast_weights_[weight.get_id()];
        if (cast) return cast;
        cast = graph_.add_value({dtype, weight.get_shape()});
        // Variables are cast at the start of the schedule, so that no convolution waits for a cast.
        const Index index =
            graph_.get_source(weight).variable ? hoisted_count_++ : std::ssize(nodes_);
        nodes_.insert(nodes_.begin() + index, make_unary_node(CastWeights(), weight, cast));
        return cast;
    }

    Value fold_value(Value x, const Folding& folding, DType dtype) {
        for (const Node& node : nodes_) {
            const auto* op = node.get_op_if<Fold>();
            if (op != nullptr && node[op->x] == x && op->folding == folding) return node[op->y];
        }
        Fold op;
        op.folding = folding;
        const Value y = graph_.add_value({dtype, folding.get_folded_shape()});
        nodes_.push_back(make_unary_node(op, x, y));
        return y;
    }

    void lower_forward(const Convolution& op, Node& node) {
        const DType dtype = node[op.x].get_dtype();
        if (should_fold(op.window, dtype)) {
            node[op.x] = fold_value(node[op.x], make_folding_plan(op.window, false), dtype);
            node[op.weight] =
                fold_value(node[op.weight], make_folding_plan(op.window, true), dtype);
            node.op = make_folded_op(op);
        } else {
            node[op.weight] = cast_weight(node[op.weight], dtype);
        }
    }

    void lower_weight_gradient(const ConvolutionWeightGradient& op, Node node) {
        const DType dtype = node[op.x].get_dtype();
        const Value result = node[op.dweight];
        if (should_fold(op.window, dtype)) {
            UnfoldWeights unfold;
            unfold.folding = make_folding_plan(op.window, true);
            node[op.x] = fold_value(node[op.x], make_folding_plan(op.window, false), dtype);
            node[op.dweight] = graph_.add_value({dtype, unfold.folding.get_folded_shape()});
            node.op = make_folded_op(op);
            nodes_.insert(nodes_.end(), {node, make_unary_node(unfold, node[op.dweight], result)});
        } else if (dtype != result.get_dtype()) {
            node[op.dweight] = graph_.add_value({dtype, result.get_shape()});
            nodes_.push_back(node);
            nodes_.push_back(make_unary_node(CastWeights(), node[op.dweight], result));
        } else {
            nodes_.push_back(node);
        }
    }

    Graph& graph_;
    std::vector<Node> nodes_;
    std::string label_;
    std::map<int, Value> cast_weights_;
    Index hoisted_count_ = 0;
};

// The optimizer kernel converts a bf16 gradient as it loads it.
void skip_gradient_casts(NodeSchedule& schedule) {
    for (Node& node : schedule.nodes) {
        if (node.get_op_if<OptimizerStep>() == nullptr) continue;
        const int producer = schedule.find_producer(node[OptimizerStep::gradient]);
        if (producer >= 0 && schedule.nodes[producer].get_op_if<CastWeights>() != nullptr) {
            node[OptimizerStep::gradient] = schedule.nodes[producer][CastWeights::x];
        }
    }
}

}  // namespace

void rewrite_schedule(NodeSchedule& schedule) {
    fuse_norm_and_pool(schedule);
    fuse_statistics(schedule);
    schedule.nodes = ConvolutionLowering(schedule.graph).lower_nodes(std::move(schedule.nodes));
    skip_gradient_casts(schedule);
    copy_inputs_to_device(schedule);
}

}  // namespace rung::cuda
