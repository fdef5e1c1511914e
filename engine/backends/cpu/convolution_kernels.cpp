// Rewrites convolutions into CPU primitives. A matmul is a convolution of 1x1 images, so linear
// layers use the same primitives.
//
// Weight packing is a separate node: in inference its inputs are invariant, so it runs once.
#include "engine/backends/cpu/convolution/convolution.h"
#include "engine/backends/cpu/kernels.h"
#include "engine/ops/ops.h"

namespace rung::cpu {
namespace {

struct PackWeights : SingleInputOp {
    std::shared_ptr<const ConvolutionPrimitive> primitive;

    std::string get_name() const override { return "pack_weights"; }
};

// Computes `scale` and `shift` such that scale * x + shift is the batch norm of x + bias.
struct FoldBatchNorm : Op {
    static constexpr InputSlot statistics{0}, gamma{1}, beta{2}, bias{3};  // bias may be null
    static constexpr OutputSlot scale{0}, shift{1};

    std::string get_name() const override { return "fold_norm"; }
};

// Replaces a node of the graph, and keeps its name and FLOP count in profiles.
struct RewrittenOp : Op {
    ConvolutionDescriptor desc;
    std::string name;
    double nominal_flops = 0;

    RewrittenOp(const Node& node, const ConvolutionDescriptor& desc)
        : desc(desc), name(node.op->get_name()), nominal_flops(node.op->count_flops(node)) {
        if (!node.get_op_if<MatMul>()) name += " (" + get_algorithm_name(desc) + ")";
    }
    std::string get_name() const override { return name; }
    double count_flops(const Node& /*node*/) const override { return nominal_flops; }
};

// y = relu(convolution(x, weights) * scale + shift + residual), and the ChannelSums of y. Only x,
// weights and y are required.
struct PackedConvolution : RewrittenOp {
    using RewrittenOp::RewrittenOp;
    static constexpr InputSlot x{0}, weights{1}, scale{2}, shift{3}, residual{4};
    static constexpr OutputSlot y{0}, sums{1};

    std::shared_ptr<const ConvolutionPrimitive> primitive;
    bool relu = false;
};

// It has the operands of ConvolutionWeightGradient.
struct WeightGradient : RewrittenOp {
    using RewrittenOp::RewrittenOp;
};

Window make_matmul_window(Index rows, Index in_channels, Index out_channels) {
    return {rows, 1, 1, in_channels, 1, 1, out_channels, 1, 1};
}

std::optional<ConvolutionDescriptor> describe_as_convolution(const Node& node) {
    using enum Direction;
    if (const auto* op = node.get_op_if<Convolution>()) return {{op->window, forward}};
    if (const auto* op = node.get_op_if<ConvolutionInputGradient>())
        return {{op->window, input_gradient}};
    const auto* op = node.get_op_if<MatMul>();
    if (op == nullptr || op->transpose_a) return std::nullopt;
    if (op->transpose_b) return {{make_matmul_window(op->rows, op->depth, op->columns), forward}};
    return {{make_matmul_window(op->rows, op->columns, op->depth), input_gradient}};
}

// Per value: true for the output of a batch norm and ReLU, which is about half zeros. With a
// residual added before the ReLU, as few as 10% are zeros.
std::vector<bool> find_sparse_values(const NodeSchedule& schedule) {
    std::vector<bool> is_sparse(schedule.graph.get_value_count());
    for (const Node& node : schedule.nodes) {
        const auto* norm = node.get_op_if<BatchNormApply>();
        if (norm == nullptr || !norm->relu || node[BatchNormApply::residual]) continue;
        is_sparse[node[BatchNormApply::y].get_id()] = true;
    }
    return is_sparse;
}

// lhs' rhs is the weight gradient of a layer whose input was rhs.
void rewrite_weight_gradient(Node& node, const CpuContext& context,
                             const std::vector<bool>& is_sparse) {
    const auto* matmul = node.get_op_if<MatMul>();
    Window window;
    if (const auto* op = node.get_op_if<ConvolutionWeightGradient>()) {
        window = op->window;
    } else if (matmul != nullptr && matmul->transpose_a && !matmul->transpose_b &&
               !node[MatMul::bias]) {
        window = make_matmul_window(matmul->depth, matmul->columns, matmul->rows);
        node.inputs = {node[MatMul::rhs], node[MatMul::lhs]};  // as x and dy
    } else {
        return;
    }
    ConvolutionDescriptor desc(window, Direction::forward);
    desc.is_sparse = is_sparse[node[ConvolutionWeightGradient::x].get_id()] &&
                     is_sparse_weight_gradient_faster(context, window);
    node.op = std::make_shared<WeightGradient>(node, desc);
}

// The inputs of a node that describe_as_convolution accepts. `shift` and `residual` may be null.
struct ConvolutionInputs {
    Value x, weight, shift, residual;
};

ConvolutionInputs get_inputs(const Node& node) {
    using Gradient = ConvolutionInputGradient;
    if (node.get_op_if<MatMul>()) return {node[MatMul::lhs], node[MatMul::rhs], node[MatMul::bias]};
    if (node.get_op_if<Convolution>()) return {node[Convolution::x], node[Convolution::weight]};
    return {node[Gradient::dy], node[Gradient::weight], {}, node[Gradient::residual]};
}

// Fuses a convolution with the nodes that consume its output. The fused node takes the index of the
// last consumer, where all operands are available.
class ConvolutionFusion {
public:
    ConvolutionFusion(NodeSchedule& schedule, int index, const CpuContext& context,
                      const ConvolutionDescriptor& desc)
        : schedule_(schedule), index_(index), op_(schedule.nodes[index], desc) {
        op_.primitive = make_convolution(context, desc);
    }

    void rewrite_nodes() {
        fuse_bias();
        fuse_batch_norm();
        fuse_relu();
        const Value sums = fuse_channel_sums(), packed = pack_weights();
        using Slots = PackedConvolution;
        added_.push_back(make_node(op_,
                                   {{Slots::x, inputs_.x},
                                    {Slots::weights, packed},
                                    {Slots::scale, scale_},
                                    {Slots::shift, inputs_.shift},
                                    {Slots::residual, inputs_.residual},
                                    {Slots::y, y_},
                                    {Slots::sums, sums}},
                                   label_));
        auto& nodes = schedule_.nodes;
        nodes.insert_range(nodes.erase(nodes.begin() + index_), added_);
    }

private:
    Value add_f32_vector(Index count) { return schedule_.graph.add_value({DType::f32, {count}}); }

    // The only consumer of y, if it is a SomeOp that reads y at `slot` only and keeps its type.
    template <class SomeOp>
    const Node* find_sole_consumer(InputSlot slot) {
        const std::vector<int> consumers = schedule_.find_consumers(y_);
        if (consumers.size() != 1) return nullptr;
        consumer_index_ = consumers[0];
        const Node& node = schedule_.nodes[consumer_index_];
        const bool is_fusable = node.get_op_if<SomeOp>() && node[slot] == y_ &&
                                std::ranges::count(node.inputs, y_) == 1 &&
                                node[SomeOp::y].get_type() == y_.get_type();
        return is_fusable ? &node : nullptr;
    }

    void fuse_consumer(Value output) {
        y_ = output;
        schedule_.nodes.erase(schedule_.nodes.begin() + index_);
        index_ = consumer_index_ - 1;
    }

    void fuse_bias() {
        const Node* node = find_sole_consumer<Binary>(Binary::lhs);
        if (node == nullptr || node->get_op_if<Binary>()->function != BinaryFunction::add) return;
        const Value bias = (*node)[Binary::rhs];
        if (inputs_.shift || bias.get_shape() != Shape{y_.get_shape()[-1]}) return;
        inputs_.shift = bias;
        fuse_consumer((*node)[Binary::y]);
    }

    // Matches inference only: in training, ChannelSums is a second consumer of y.
    void fuse_batch_norm() {
        const Node* node = find_sole_consumer<BatchNormApply>(BatchNormApply::x);
        if (node == nullptr || inputs_.residual) return;
        const Node& norm = *node;
        scale_ = add_f32_vector(y_.get_shape()[-1]);
        const Value shift = add_f32_vector(y_.get_shape()[-1]);
        using Slots = FoldBatchNorm;
        added_.push_back(make_node(FoldBatchNorm(),
                                   {{Slots::statistics, norm[BatchNormApply::statistics]},
                                    {Slots::gamma, norm[BatchNormApply::gamma]},
                                    {Slots::beta, norm[BatchNormApply::beta]},
                                    {Slots::bias, inputs_.shift},
                                    {Slots::scale, scale_},
                                    {Slots::shift, shift}},
                                   label_));
        inputs_.shift = shift;
        inputs_.residual = norm[BatchNormApply::residual];
        op_.relu = norm.get_op_if<BatchNormApply>()->relu;
        fuse_consumer(norm[BatchNormApply::y]);
    }

    void fuse_relu() {
        const Node* node = find_sole_consumer<Unary>(Unary::x);
        if (node == nullptr || node->get_op_if<Unary>()->function != UnaryFunction::relu) return;
        op_.relu = true;
        fuse_consumer((*node)[Unary::y]);
    }

    // Returns the sums, or null if no ChannelSums consumes y.
    Value fuse_channel_sums() {
        for (const int consumer : schedule_.find_consumers(y_)) {
            if (!schedule_.nodes[consumer].get_op_if<ChannelSums>()) continue;
            const Value sums = schedule_.nodes[consumer][ChannelSums::sums];
            schedule_.nodes.erase(schedule_.nodes.begin() + consumer);
            return sums;
        }
        return {};
    }

    Value pack_weights() {
        PackWeights op;
        op.primitive = op_.primitive;
        const Value packed = add_f32_vector(op.primitive->get_packed_size());
        added_.push_back(make_node(op, {{op.x, inputs_.weight}, {op.y, packed}}, label_));
        return packed;
    }

    NodeSchedule& schedule_;
    int index_, consumer_index_ = -1;
    PackedConvolution op_;
    std::string label_ = schedule_.nodes[index_].label;
    ConvolutionInputs inputs_ = get_inputs(schedule_.nodes[index_]);
    Value y_ = schedule_.nodes[index_][Op::primary_output], scale_;
    std::vector<Node> added_;
};

Kernel make_pack_kernel(const CpuContext& /*context*/, const PackWeights& op,
                        const Node& /*node*/) {
    return {[primitive = op.primitive](const KernelArguments& args) {
        primitive->pack_weights(get_floats(args[PackWeights::x]), get_floats(args[PackWeights::y]));
    }};
}

Kernel make_fold_kernel(const CpuContext& /*context*/, const Op& /*op*/, const Node& node) {
    using Slots = FoldBatchNorm;
    return {[channels = node[Slots::scale].get_element_count()](const KernelArguments& args) {
        const TypedPointer statistics = args[Slots::statistics], bias = args[Slots::bias];
        for (Index channel = 0; channel < channels; ++channel) {
            const double scale = args[Slots::gamma][channel] * statistics[channels + channel];
            const double offset = (bias.data != nullptr ? bias[channel] : 0) - statistics[channel];
            args[Slots::scale].set(channel, scale);
            args[Slots::shift].set(channel, scale * offset + args[Slots::beta][channel]);
        }
    }};
}

Kernel make_convolution_kernel(const CpuContext& context, const PackedConvolution& op,
                               const Node& node) {
    using Slots = PackedConvolution;
    const auto run_kernel = [op](const KernelArguments& args, const ThreadScratchpad& buffers) {
        const Epilogue epilogue = {get_floats(args[Slots::scale]), get_floats(args[Slots::shift]),
                                   get_floats(args[Slots::residual]), op.relu};
        op.primitive->run_convolution({get_floats(args[Slots::x]), get_floats(args[Slots::weights]),
                                       epilogue, get_floats(args[Slots::y]),
                                       args[Slots::sums].get_pointer<double>(), args.scratchpad,
                                       buffers});
    };
    Kernel kernel = op.primitive->make_kernel(context, run_kernel);
    if (node[Slots::residual] != node[Slots::x]) kernel.in_place_input = Slots::residual;
    return kernel;
}

}  // namespace

void rewrite_convolutions(NodeSchedule& schedule, const CpuContext& context) {
    const std::vector<bool> is_invariant = schedule.find_invariant_values();
    const std::vector<bool> is_sparse = find_sparse_values(schedule);
    for (int index = 0; index < std::ssize(schedule.nodes);) {
        Node& node = schedule.nodes[index];
        const bool is_f32 = node.get_dispatch_dtype() == DType::f32;
        auto desc = is_f32 ? describe_as_convolution(node) : std::nullopt;
        if (!desc) {
            if (is_f32) rewrite_weight_gradient(node, context, is_sparse);
            ++index;
            continue;
        }
        const ConvolutionInputs inputs = get_inputs(node);
        if (node.get_op_if<SpaceToDepthOp<Convolution>>()) desc->used_channels = block_value_count;
        desc->is_packed_once = is_invariant[inputs.weight.get_id()];
        desc->is_sparse = desc->is_forward && is_sparse[inputs.x.get_id()] &&
                          is_sparse_convolution_faster(context, desc->window);
        // This leaves an unvisited node at `index`.
        ConvolutionFusion(schedule, index, context, *desc).rewrite_nodes();
    }
}

void register_convolution_kernels(const KernelRegistrar& registrar) {
    registrar.register_simd<PackWeights>("pack_weights", make_pack_kernel);
    registrar.register_baseline<FoldBatchNorm>("fold_norm", {DType::f32}, make_fold_kernel);
    registrar.register_simd<PackedConvolution>("convolution", make_convolution_kernel);
    registrar.register_simd<WeightGradient>(
        "weight_gradient", [](const CpuContext& context, const WeightGradient& op, const Node&) {
            return make_weight_gradient_kernel(context, op.desc);
        });
}

}  // namespace rung::cpu
