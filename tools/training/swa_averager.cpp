#include "tools/training/swa_averager.h"

#include <cmath>

namespace rung {
namespace {

using Variables = std::map<std::string, Variable>;

// Consecutive steps have nearly equal weights, so averaging every step would only cost time.
constexpr Index snapshots_per_epoch = 8;
constexpr Index max_statistics_batches = 200;

Variables select_variables(const Parameters& parameters, bool is_statistic) {
    Variables selected;
    for (const auto& [name, variable] : parameters.get_variables()) {
        if (is_norm_statistic(name) == is_statistic) selected[name] = variable;
    }
    return selected;
}

// Batch t, with statistic b_t, updates the running statistic to r_t = r_(t-1) + m (b_t - r_(t-1)).
// Summing over n batches gives the unweighted mean of the b_t, which is independent of r_0:
//
//     mean b = mean r + (1 / m - 1) (r_n - r_0) / n
void recompute_statistics(const Parameters& parameters, TrainingStep& step,
                          const BatchSampler& sampler, const std::function<void()>& on_batch_end) {
    const Variables statistics = select_variables(parameters, true);
    if (statistics.empty()) return;
    StateDict before;
    for (const auto& [name, variable] : statistics) before[name] = variable.read_tensor();

    RunningMean running(parameters.get_backend(), statistics);
    while (running.get_update_count() < std::min(sampler.size(), max_statistics_batches)) {
        step.update_batch_norm_statistics(sampler.get_batch(running.get_update_count()));
        running.update_means();
        on_batch_end();
    }
    const double lag = (1 / norm_momentum - 1) / static_cast<double>(running.get_update_count());
    for (const auto& [name, variable] : statistics) {
        const Tensor mean = running.get_means().at(name).read_tensor();
        const Tensor after = variable.read_tensor();
        const double min_value = name.ends_with("_var") ? 0 : -HUGE_VAL;
        for (Index i = 0; i < mean.get_element_count(); ++i) {
            const double delta = after.elements()[i] - before[name].elements()[i];
            mean.elements().set(i, std::max(mean.elements()[i] + lag * delta, min_value));
        }
        variable.write_tensor(mean);
    }
}

}  // namespace

bool is_norm_statistic(const std::string& parameter_name) {
    return parameter_name.contains(".running_");
}

SwaAverager::SwaAverager(Parameters& parameters, double step_fraction, Index epochs,
                         Index steps_per_epoch)
    : parameters_(parameters),
      last_step_(epochs * steps_per_epoch - 1),
      window_(std::max<Index>(1, std::llround(step_fraction * double(last_step_ + 1)))),
      stride_(ceil_div(steps_per_epoch, snapshots_per_epoch)) {}

void SwaAverager::update_average(Index step) {
    const Index remaining_steps = last_step_ - step;
    if (remaining_steps >= window_ || remaining_steps % stride_ != 0) return;
    if (!mean_) restore_count(0);
    mean_->update_means();
}

void SwaAverager::restore_count(Index count) {
    mean_.emplace(parameters_.get_backend(), select_variables(parameters_, false));
    mean_->set_count(count);
}

void SwaAverager::apply_averaged_weights(TrainingStep& step, const BatchSampler& sampler,
                                         const std::function<void()>& on_batch_end) {
    for (const auto& [name, mean] : mean_.value().get_means()) {
        parameters_.get_variables().at(name).write_tensor(mean.read_tensor());
    }
    mean_.reset();
    recompute_statistics(parameters_, step, sampler, on_batch_end);
}

}  // namespace rung
