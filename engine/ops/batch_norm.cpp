#include "engine/ops/batch_norm.h"

#include "engine/ops/autograd.h"
#include "engine/ops/collective.h"

namespace rung {

// Uses batch statistics over `count` values per channel or, if count is 0, the running statistics.
static Value append_batch_norm(Value x, const BatchNormParameters& parameters,
                               const PostOps& post_ops, Index count, ProcessGroup* process_group) {
    Graph& graph = x.graph();
    const auto& [gamma, beta, running_mean, running_variance, epsilon] = parameters;
    const Index channel_count = x.get_shape()[-1];
    const DType dtype = get_accumulator_dtype(x.get_dtype());
    for (const Value parameter : {gamma, beta, running_mean, running_variance}) {
        graph.check_operands(parameter.get_type() == TensorType{dtype, {channel_count}},
                             "batch_norm", "parameters of shape [channels]", {x, parameter});
    }
    graph.check_operands(!post_ops.residual || post_ops.residual.get_type() == x.get_type(),
                         "batch_norm", "a residual of the input's type", {x, post_ops.residual});

    BatchNormStatistics statistics_op;
    statistics_op.count = count;
    statistics_op.epsilon = epsilon;
    const Value sums = count > 0 ? all_reduce(channel_sums(x), process_group) : Value();
    const Bindings statistics_inputs = {{BatchNormStatistics::sums, sums},
                                        {BatchNormStatistics::running_mean, running_mean},
                                        {BatchNormStatistics::running_variance, running_variance}};
    const Value statistics =
        graph.apply_op(statistics_op, statistics_inputs, {dtype, {2, channel_count}});
    BatchNormApply op;
    op.relu = post_ops.relu;
    op.count = count;
    op.process_group = process_group;
    const Bindings inputs = {{BatchNormOp::x, x},
                             {BatchNormOp::statistics, statistics},
                             {BatchNormOp::gamma, gamma},
                             {BatchNormOp::beta, beta},
                             {BatchNormApply::residual, post_ops.residual}};
    return graph.apply_op(op, inputs, x.get_type());
}

Value channel_sums(Value x) {
    const Shape shape{2, x.get_shape()[-1]};
    return x.graph().apply_op(ChannelSums(), {{ChannelSums::x, x}}, {DType::f64, shape});
}

Value batch_norm(Value x, const BatchNormParameters& parameters, const PostOps& post_ops,
                 const BatchShard& shard) {
    ProcessGroup* process_group = shard.local_statistics ? nullptr : shard.process_group;
    const Index rows = process_group != nullptr ? shard.global_row_count : x.get_shape()[0];
    const Shape shape = x.get_shape().with_dimension(0, rows).with_dimension(-1, 1);
    if (shape.get_element_count() <= 1) return batch_norm_inference(x, parameters, post_ops);
    return append_batch_norm(x, parameters, post_ops, shape.get_element_count(), process_group);
}

Value batch_norm_inference(Value x, const BatchNormParameters& parameters,
                           const PostOps& post_ops) {
    return append_batch_norm(x, parameters, post_ops, 0, nullptr);
}

void BatchNormApply::build_gradient(BackwardContext& context) const {
    using Sums = BatchNormGradientSums;
    Graph& graph = context.get_graph();
    const Value dy = context.get_output_gradient();
    // The residual needs masked_dy as a tensor. Otherwise masking dy twice is cheaper than a store.
    const bool stores_mask = relu && context[residual];
    const Value masked_dy = stores_mask ? graph.add_value(context[x].get_type()) : Value();
    const Value sums = graph.add_value({DType::f64, context[statistics].get_shape()});
    const Value dgamma = graph.add_value(context[gamma].get_type());
    const Value dbeta = graph.add_value(context[beta].get_type());
    Sums sums_op;
    sums_op.relu = relu;
    sums_op.count = count;
    graph.append_node(sums_op, {{x, context[x]},
                                {statistics, context[statistics]},
                                {gamma, context[gamma]},
                                {beta, context[beta]},
                                {Sums::dy, dy},
                                {Sums::y, stores_mask ? context[y] : Value()},
                                {Sums::masked_dy, masked_dy},
                                {Sums::sums, sums},
                                {Sums::dgamma, dgamma},
                                {Sums::dbeta, dbeta}});
    context.accumulate_gradient(gamma, dgamma);
    context.accumulate_gradient(beta, dbeta);
    context.accumulate_gradient(residual, stores_mask ? masked_dy : dy);
    if (!context.needs_input_gradient(x)) return;

    BatchNormInputGradient op;
    op.relu = relu && !stores_mask;
    op.count = count;
    const Bindings inputs = {{x, context[x]},
                             {statistics, context[statistics]},
                             {gamma, context[gamma]},
                             {beta, context[beta]},
                             {BatchNormInputGradient::dy, stores_mask ? masked_dy : dy},
                             {BatchNormInputGradient::sums, all_reduce(sums, process_group)}};
    context.accumulate_gradient(x, op, inputs);
}

}  // namespace rung
