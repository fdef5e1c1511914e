// Batch norm and the optimizer step, per channel or per element. tensor_kernels.h documents the
// loop, and ops/batch_norm.h the operands.
#pragma once

#include <cmath>

#include "engine/backends/reference/tensor_kernels.h"
#include "engine/ops/batch_norm.h"
#include "engine/ops/optimizer_step_math.h"

namespace rung::reference {

// The parameters of one channel of a BatchNormOp.
struct BatchNormChannel {
    double mean, inverse_stddev, gamma, beta;

    RUNG_HOST_DEVICE BatchNormChannel(const KernelArguments& args, Index channel, Index channels)
        : mean(args[BatchNormOp::statistics][channel]),
          inverse_stddev(args[BatchNormOp::statistics][channels + channel]),
          gamma(args[BatchNormOp::gamma][channel]),
          beta(args[BatchNormOp::beta][channel]) {}

    RUNG_HOST_DEVICE double standardize_input(double x) const {
        return (x - mean) * inverse_stddev;
    }
    RUNG_HOST_DEVICE double normalize_input(double x) const {
        return gamma * standardize_input(x) + beta;
    }
};

template <class Loop>
Kernel make_kernel(const ChannelSums& /*op*/, const Node& node, const Loop& loop) {
    const Index channels = node[ChannelSums::x].get_shape()[-1];
    const Index size = node[ChannelSums::x].get_element_count();
    return loop(channels, [=] RUNG_HOST_DEVICE(const KernelArguments& args, Index channel) {
        double sum = 0;
        double sum_of_squares = 0;
        for (Index i = channel; i < size; i += channels) {
            sum += args[ChannelSums::x][i];
            sum_of_squares += args[ChannelSums::x][i] * args[ChannelSums::x][i];
        }
        args[ChannelSums::sums].set(channel, sum);
        args[ChannelSums::sums].set(channels + channel, sum_of_squares);
    });
}

// Computes one channel's batch statistics from its sums, and updates its running statistics.
RUNG_HOST_DEVICE inline void update_statistics(double sum, double sum_of_squares, double count,
                                               double epsilon, TypedPointer running_mean,
                                               TypedPointer running_variance,
                                               TypedPointer statistics, Index channel,
                                               Index channels) {
    const double mean = sum / count;
    const double raw_variance = sum_of_squares / count - mean * mean;
    const double variance = raw_variance < 0 ? 0 : raw_variance;
    statistics.set(channel, mean);
    statistics.set(channels + channel, 1 / std::sqrt(variance + epsilon));
    const auto update_average = [&](TypedPointer running, double target) {
        running.set(channel, running[channel] + norm_momentum * (target - running[channel]));
    };
    update_average(running_mean, mean);
    update_average(running_variance, variance * count / (count - 1));
}

template <class Loop>
Kernel make_kernel(const BatchNormStatistics& op, const Node& node, const Loop& loop) {
    const Index channels = node[BatchNormStatistics::statistics].get_shape()[-1];
    const auto count = static_cast<double>(op.count);
    const double epsilon = op.epsilon;
    return loop(channels, [=] RUNG_HOST_DEVICE(const KernelArguments& args, Index channel) {
        const TypedPointer sums = args[BatchNormStatistics::sums];
        const TypedPointer mean = args[BatchNormStatistics::running_mean];
        const TypedPointer variance = args[BatchNormStatistics::running_variance];
        const TypedPointer statistics = args[BatchNormStatistics::statistics];
        if (count > 0) {
            return update_statistics(sums[channel], sums[channels + channel], count, epsilon, mean,
                                     variance, statistics, channel, channels);
        }
        statistics.set(channel, mean[channel]);
        statistics.set(channels + channel, 1 / std::sqrt(variance[channel] + epsilon));
    });
}

template <class Loop>
Kernel make_kernel(const BatchNormApply& op, const Node& node, const Loop& loop) {
    const Index channels = node[BatchNormOp::x].get_shape()[-1];
    const bool relu = op.relu;
    return loop(get_output_size(node), [=] RUNG_HOST_DEVICE(const KernelArguments& args, Index i) {
        const BatchNormChannel norm(args, i % channels, channels);
        double y = norm.normalize_input(args[BatchNormOp::x][i]);
        if (args[BatchNormApply::residual].data != nullptr) y += args[BatchNormApply::residual][i];
        args[BatchNormApply::y].set(i, relu && y < 0 ? 0 : y);
    });
}

RUNG_HOST_DEVICE inline void store_gradient_sums(const KernelArguments& args, Index channel,
                                                 Index channels, double dgamma, double dbeta) {
    args[BatchNormGradientSums::sums].set(channel, dbeta);
    args[BatchNormGradientSums::sums].set(channels + channel, dgamma);
    args[BatchNormGradientSums::dgamma].set(channel, dgamma);
    args[BatchNormGradientSums::dbeta].set(channel, dbeta);
}

template <class Loop>
Kernel make_kernel(const BatchNormGradientSums& op, const Node& node, const Loop& loop) {
    const Index channels = node[BatchNormOp::x].get_shape()[-1];
    const Index size = node[BatchNormOp::x].get_element_count();
    const bool relu = op.relu;
    return loop(channels, [=] RUNG_HOST_DEVICE(const KernelArguments& args, Index channel) {
        const BatchNormChannel norm(args, channel, channels);
        const TypedPointer x = args[BatchNormOp::x];
        const TypedPointer y = args[BatchNormGradientSums::y];
        const TypedPointer masked_dy = args[BatchNormGradientSums::masked_dy];
        double dbeta = 0;
        double dgamma = 0;
        for (Index i = channel; i < size; i += channels) {
            const bool is_active =
                !relu || (y.data != nullptr ? y[i] : norm.normalize_input(x[i])) > 0;
            const double g = is_active ? args[BatchNormGradientSums::dy][i] : 0;
            if (masked_dy.data != nullptr) masked_dy.set(i, g);
            dbeta += g;
            dgamma += g * norm.standardize_input(x[i]);
        }
        store_gradient_sums(args, channel, channels, dgamma, dbeta);
    });
}

template <class Loop>
Kernel make_kernel(const BatchNormInputGradient& op, const Node& node, const Loop& loop) {
    using Slots = BatchNormInputGradient;
    const Index channels = node[Slots::x].get_shape()[-1];
    const bool relu = op.relu;
    const double inverse_count = op.get_inverse_count();
    return loop(get_output_size(node), [=] RUNG_HOST_DEVICE(const KernelArguments& args, Index i) {
        const Index channel = i % channels;
        const BatchNormChannel norm(args, channel, channels);
        const TypedPointer sums = args[Slots::sums];
        const double x = args[Slots::x][i];
        const double g = !relu || norm.normalize_input(x) > 0 ? args[Slots::dy][i] : 0;
        const double projection =
            inverse_count * (sums[channel] + norm.standardize_input(x) * sums[channels + channel]);
        args[Slots::dx].set(i, norm.gamma * norm.inverse_stddev * (g - projection));
    });
}

template <class Loop>
Kernel make_kernel(const OptimizerStep& op, const Node& node, const Loop& loop) {
    const OptimizerHyperparameters hyperparameters = op.hyperparameters;
    const Index size = node[OptimizerStep::weight].get_element_count();
    return loop(size, [=] RUNG_HOST_DEVICE(const KernelArguments& args, Index i) {
        const auto coefficients = OptimizerCoefficients<double>::from_hyperparameters(
            hyperparameters, args[OptimizerStep::scalars].get_pointer<double>(),
            args[OptimizerStep::gradient_scale].get_pointer<double>());
        const double gradient = args[OptimizerStep::gradient][i];
        double w = args[OptimizerStep::weight][i];
        double m = args[OptimizerStep::first_moment][i];
        if (hyperparameters.method == OptimizerMethod::sgd) {
            coefficients.apply_sgd(gradient, w, m);
        } else {
            double v = args[OptimizerStep::second_moment][i];
            coefficients.apply_adam(gradient, w, m, v, [](double x) { return std::sqrt(x); });
            args[OptimizerStep::second_moment].set(i, v);
        }
        args[OptimizerStep::weight].set(i, w);
        args[OptimizerStep::first_moment].set(i, m);
    });
}

}  // namespace rung::reference
