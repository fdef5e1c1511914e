#include "tools/training/member.h"

#include <cmath>

#include "engine/core/error.h"
#include "tools/evaluation/evaluation.h"
#include "tools/training/checkpointer.h"
#include "tools/training/swa_averager.h"

namespace rung {
namespace {

// Member 0 equals the model that the config gives without an ensemble. The other seeds are derived
// by hashing, since with seed + index the ensembles of adjacent seeds would share members.
std::uint64_t derive_member_seed(Index seed, Index member_index) {
    if (member_index == 0) return seed;
    return Random(seed).derive_stream("member").derive_stream(member_index).next_uint64();
}

StepOptions make_step_options(const TrainingContext& context, const Dataset& dataset) {
    const ResolvedTrainOptions& train = context.config.train;
    const Architecture& architecture = context.model.architecture;
    const std::shared_ptr<const Backbone> backbone = make_backbone(architecture.backbone);
    const double backbone_scale = train.backbone_learning_rate / train.learning_rate;
    OptimizerOptions optimizer{train.optimizer, train.clip_norm};
    optimizer.get_learning_rate_scale = [=](const std::string& name) {
        return backbone->get_parameter_group(name) ? backbone_scale : 1;
    };
    optimizer.has_weight_decay = [=](const std::string& name) {
        const std::optional<ParameterGroup> group = backbone->get_parameter_group(name);
        return !group || group->has_weight_decay;
    };
    return {architecture,
            {context.config.loss, compute_class_weights(dataset)},
            optimizer,
            get_activation_dtype(train, architecture.backbone),
            context.execution.process_group,
            train.batch_norm == NormScope::per_rank};
}

class MemberTrainer {
public:
    MemberTrainer(const TrainingContext& context, const Dataset& dataset, Index member_index)
        : context_(context), dataset_(dataset), member_index_(member_index) {
        if (context.pretrained) context.pretrained->initialize_parameters(parameters_);
        for (const auto row : validation_rows_) result_.labels.push_back(dataset.labels[row]);
        if (options_.weight_selection == WeightSelection::average) {
            swa_.emplace(parameters_, options_.swa_fraction, options_.epochs, steps_per_epoch_);
        }
    }

    MemberResult run_epochs() && {
        context_.callback.on_member_begin(context_.config, sample_count_);
        // Compilation allocates the variables. Member 0 also checks that there is memory for the
        // later copies: the best weights, their packed form for validation, and a checkpoint.
        const Index reserved_weight_copies = member_index_ == 0 ? 6 : 0;
        step_.get_program(ceil_div(sample_count_, steps_per_epoch_), reserved_weight_copies);
        checkpointer_.check_free_space(compute_min_result_bytes());
        if (const auto state = checkpointer_.take_member_state()) restore_state(*state);
        while (std::ssize(result_.history) < options_.epochs) run_epoch();
        for (const auto& [name, tensor] : result_.weights)
            check_divergence<float>(tensor.values<float>(), result_.selected_epoch);
        return std::move(result_);
    }

private:
    BatchSampler make_sampler(Index epoch_index) const {
        return {dataset_, options_.batch_size, seed_, epoch_index};
    }

    Index get_step_count() { return step_.get_optimizer().get_step_count(); }

    void run_epoch() {
        EpochRecord record = train_epoch(std::ssize(result_.history));
        if (swa_ && record.epoch == options_.epochs) {
            // SWA overwrites the weights, so later checkpoints must store the state before it.
            if (checkpointer_.is_enabled()) state_before_swa_ = capture_state();
            swa_->apply_averaged_weights(step_, make_sampler(record.epoch),
                                         [this] { save_if_due(); });
        }
        const Tensor head_parameters = validate_epoch(record);
        scheduler_.record_score(*record.validation["mae"]);
        if (should_select_epoch(record)) {
            result_.selected_epoch = record.epoch;
            result_.head_parameters = head_parameters;
            result_.weights = parameters_.get_state_dict();
        }
        record.seconds = restored_seconds_ + stopwatch_.get_elapsed_seconds();
        result_.history.push_back(record);
        context_.callback.on_epoch_end(record);
        loss_sum_ = restored_seconds_ = 0;
        stopwatch_ = {};
    }

    // Runs the remaining steps of the epoch.
    EpochRecord train_epoch(Index epoch_index) {
        const BatchSampler sampler = make_sampler(epoch_index);
        const Index first = epoch_index * steps_per_epoch_;
        const Index end = first + steps_per_epoch_;
        for (Index step = get_step_count(); step < end; ++step) {
            const Batch batch = sampler.get_batch(step - first);
            const double learning_rate = scheduler_.get_learning_rate(step, steps_per_epoch_);
            const double loss = step_.run_step(batch, learning_rate);
            check_divergence<double>({&loss, 1}, epoch_index + 1);
            if (swa_) swa_->update_average(step);
            loss_sum_ += loss * static_cast<double>(batch.size());
            context_.callback.on_step_end(batch.size(), loss);
            save_if_due();
        }
        return {.member_index = member_index_,
                .epoch = epoch_index + 1,
                .learning_rate = scheduler_.get_learning_rate(end - 1, steps_per_epoch_),
                .loss = loss_sum_ / static_cast<double>(sample_count_)};
    }

    void save_if_due() {
        checkpointer_.save_if_due(
            [&] { return state_before_swa_ ? *state_before_swa_ : capture_state(); });
    }

    const RunningMean* get_swa_mean() const { return swa_ ? swa_->get_running_mean() : nullptr; }

    // Keyed by their names in a checkpoint.
    std::map<std::string, Variable> collect_variables() {
        std::map<std::string, Variable> variables;
        const auto add_variables = [&](const char* prefix, const auto& source) {
            for (const auto& [name, variable] : source) variables[prefix + name] = variable;
        };
        add_variables("parameters/", parameters_.get_variables());
        add_variables("moments/", step_.get_optimizer().get_moments());
        if (const RunningMean* mean = get_swa_mean()) add_variables("mean/", mean->get_means());
        return variables;
    }

    MemberState capture_state() {
        MemberState state{result_, get_step_count(), loss_sum_,
                          restored_seconds_ + stopwatch_.get_elapsed_seconds()};
        if (const RunningMean* mean = get_swa_mean())
            state.averaged_step_count = mean->get_update_count();
        for (const auto& [name, variable] : collect_variables()) {
            Tensor& values = state.variables[name] = variable.read_tensor();
            if (!has_local_statistics_ || !is_norm_statistic(name)) continue;
            values = all_gather_rows(values.reshape({1, values.get_element_count()}),
                                     process_group_->get_rank(), process_group_->get_world_size());
        }
        return state;
    }

    void restore_state(const MemberState& state) {
        result_ = state.result;
        const Index epoch_index = std::ssize(result_.history);
        const Index first = epoch_index * steps_per_epoch_;
        if (state.step_count <= first || state.step_count > first + steps_per_epoch_) {
            throw make_internal_error(
                "checkpoint steps is {}, expected a value in [{}, {}] for epoch {}",
                state.step_count, first + 1, first + steps_per_epoch_, epoch_index + 1);
        }
        step_.get_optimizer().set_step_count(state.step_count);
        loss_sum_ = state.loss_sum;
        restored_seconds_ = state.seconds;
        for (const EpochRecord& record : result_.history)
            scheduler_.record_score(record.validation["mae"].value());
        if (state.averaged_step_count > 0) swa_.value().restore_count(state.averaged_step_count);
        for (const auto& [name, variable] : collect_variables()) {
            Tensor values = state.variables.at(name);
            if (has_local_statistics_ && is_norm_statistic(name)) {
                values = values.slice_rows(process_group_->get_rank(), 1)
                             .reshape(variable.get_type().shape);
            }
            variable.write_tensor(values);
        }
        context_.callback.on_resume(state.step_count * sample_count_ / steps_per_epoch_);
    }

    // A lower bound: the model, and a short line of split.csv for each sample.
    Index compute_min_result_bytes() const {
        constexpr Index line_bytes = 25;
        Index weight_bytes = 0;
        for (const auto& [name, variable] : parameters_.get_variables())
            weight_bytes += variable.get_type().get_byte_count();
        return weight_bytes * context_.config.ensemble.member_count +
               line_bytes * std::ssize(dataset_.labels);
    }

    // A tie selects the later epoch, which has trained longer at a lower learning rate.
    bool should_select_epoch(const EpochRecord& record) const {
        const bool is_last = record.epoch == options_.epochs;
        if (options_.weight_selection != WeightSelection::best) return is_last;
        if (result_.selected_epoch == 0) return true;
        const EpochRecord& selected = result_.history[result_.selected_epoch - 1];
        return *record.validation["mae"] <= *selected.validation["mae"];
    }

    // Sets the metrics of `record`, and returns the head parameters of the validation split.
    Tensor validate_epoch(EpochRecord& record) {
        if (has_local_statistics_) all_reduce_statistics();
        Tensor head_parameters = compute_validation_outputs();
        check_divergence<double>(head_parameters.values<double>(), record.epoch);

        // Calibration rarely changes the mode, unless it has to restore the class priors.
        const Model& model = context_.model;
        const std::vector<std::int32_t>& labels = result_.labels;
        const bool is_rebalanced = context_.config.data.balance != Balance::none;
        const Calibration calibration =
            is_rebalanced || model.decoding_rule != DecodingRule::mode
                ? fit_calibration(model.architecture, head_parameters, labels, is_rebalanced)
                : Calibration{};
        const Tensor p = compute_class_probabilities(
            model.architecture, calibration, head_parameters, context_.execution.thread_count);
        record.validation = compute_decoding_metrics(model.decoding_rule, labels, p);
        record.mode_metrics = compute_decoding_metrics(DecodingRule::mode, labels, p);
        record.expectation_metrics = compute_decoding_metrics(DecodingRule::expectation, labels, p);
        return head_parameters;
    }

    // An all-gather as an all-reduce: each rank contributes its own rows, and zeros elsewhere.
    Tensor all_gather_rows(const Tensor& local, Index first_row, Index global_row_count) const {
        if (process_group_ == nullptr) return local;
        Tensor global(DType::f64, local.get_shape().with_dimension(0, global_row_count));
        global.slice_rows(first_row, local.get_shape()[0]).copy_from(local);
        process_group_->all_reduce(global.elements(), global.get_element_count());
        return global;
    }

    // Each chunk takes at most about one training step, which bounds the latency of cancellation.
    Tensor compute_validation_outputs() {
        constexpr Index passes_per_step = 3;
        const Index row_count = std::ssize(validation_rows_);
        Index max_rows = get_max_batch_size(context_.model);
        if (process_group_ != nullptr) max_rows *= process_group_->get_world_size();
        if (dataset_.has_images())
            max_rows = std::min(max_rows, passes_per_step * options_.batch_size);
        const Index chunk_rows = ceil_div(row_count, ceil_div(row_count, max_rows));

        Tensor outputs;
        for (Index first = 0; first < row_count; first += chunk_rows) {
            const Index count = std::min(chunk_rows, row_count - first);
            const BatchShard shard = BatchShard::make_rank_shard(process_group_, count);
            const RowIndices rows(validation_rows_.data() + first + shard.first_row,
                                  shard.row_count);
            const Tensor local = forward_pass_.compute_head_parameters(dataset_.get_input(), rows);
            if (!outputs) outputs = Tensor(DType::f64, {row_count, local.get_shape()[1]});
            outputs.slice_rows(first, count)
                .copy_from(all_gather_rows(local, shard.first_row, count));
            save_if_due();
        }
        return outputs;
    }

    // Averages the batch-norm statistics, so that all ranks validate the model that rank 0 saves.
    void all_reduce_statistics() {
        for (const auto& [name, variable] : parameters_.get_variables()) {
            if (!is_norm_statistic(name)) continue;
            const Tensor sum = variable.read_tensor().to_dtype(DType::f64);
            process_group_->all_reduce(sum.elements(), sum.get_element_count());
            for (double& value : sum.values<double>()) value /= process_group_->get_world_size();
            variable.write_tensor(sum.to_dtype(DType::f32));
        }
    }

    template <class T>
    void check_divergence(std::span<const T> values, Index epoch) const {
        if (std::ranges::all_of(values, [](T x) { return std::isfinite(x); })) return;
        throw make_config_error("training diverged in epoch {}: NaN or infinite loss or weights",
                                epoch)
            .with_location(context_.config.file.string())
            .with_hint("Try train.learning_rate < {}, train.warmup_epochs=1 or train.clip_norm=1.",
                       options_.learning_rate);
    }

    const TrainingContext& context_;
    const Dataset& dataset_;
    const Index member_index_;
    Checkpointer& checkpointer_ = context_.checkpointer;
    const ResolvedTrainOptions& options_ = context_.config.train;
    ProcessGroup* const process_group_ = context_.execution.process_group;
    const bool has_local_statistics_ = process_group_ && options_.batch_norm == NormScope::per_rank;
    const std::uint64_t seed_ = derive_member_seed(options_.seed, member_index_);
    const std::vector<std::int32_t> validation_rows_ =
        dataset_.get_split_indices(Split::validation);
    const Index sample_count_ = std::ssize(dataset_.get_split_indices(Split::train));
    const Index steps_per_epoch_ = count_batches_per_epoch(sample_count_, options_.batch_size);

    // The mutable state. Every random number is a function of the seed and the step.
    Parameters parameters_{context_.backend, seed_};
    TrainingStep step_{make_step_options(context_, dataset_), parameters_, context_.input_binder,
                       dataset_.get_input()};
    LrScheduler scheduler_{options_.schedule};
    std::optional<SwaAverager> swa_;
    MemberResult result_;
    double loss_sum_ = 0;          // of the current epoch
    double restored_seconds_ = 0;  // spent in the current epoch before the run was resumed
    Stopwatch stopwatch_;
    std::optional<MemberState> state_before_swa_;

    ForwardPass forward_pass_{context_.model, parameters_, context_.input_binder, DType::f32};
};

}  // namespace

MemberResult train_member(const TrainingContext& context, const Dataset& dataset, Index index) {
    return MemberTrainer(context, dataset, index).run_epochs();
}

}  // namespace rung
