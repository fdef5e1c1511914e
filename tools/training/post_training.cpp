#include "tools/training/post_training.h"

#include "engine/distributed/process_group.h"
#include "tools/evaluation/evaluation.h"
#include "tools/inference/ensemble.h"
#include "tools/inference/ood_detector.h"

namespace rung {
namespace {

using Members = std::span<const MemberResult>;

TrainingResult merge_members(const TrainingContext& context, Members members) {
    TrainingResult result{context.config, context.model};
    result.model.member_count = std::ssize(members);
    for (Index index = 0; index < std::ssize(members); ++index) {
        result.history.append_range(members[index].history);
        result.selected_epochs.push_back(members[index].selected_epoch);
        for (const auto& [name, tensor] : members[index].weights) {
            result.model.weights[get_member_prefix(result.model, index) + name] = tensor;
        }
    }
    return result;
}

// Members over seeds share the model-selection set, so the mean of their head parameters is the
// ensemble's output. Members over folds each have out-of-fold outputs, which are concatenated.
Calibration calibrate_ensemble(const TrainingContext& context, Members members) {
    const bool has_folds = context.config.ensemble.has_folds();
    std::vector<double> parameters;
    std::vector<std::int32_t> labels;
    for (const MemberResult& member : members) {
        const std::span<double> values = member.head_parameters.values<double>();
        if (has_folds || labels.empty()) {
            labels.append_range(member.labels);
            parameters.resize(parameters.size() + values.size());
        }
        double* sum = &parameters[parameters.size() - values.size()];
        for (const double x : values) *sum++ += x / (has_folds ? 1.0 : double(members.size()));
    }
    const Shape shape{std::ssize(labels), members[0].head_parameters.get_shape()[1]};
    return fit_calibration(context.model.architecture, Tensor::of(shape, parameters), labels,
                           context.config.data.balance != Balance::none,
                           context.execution.thread_count);
}

class SplitEvaluator {
public:
    SplitEvaluator(const TrainingContext& context, const Dataset& dataset, Model& model)
        : context_(context), dataset_(dataset), model_(model), parameters_(context.backend, 0) {
        parameters_.set_initial_state(model.weights, "the trained weights");
    }

    // Also fits the model's OOD detector and conformal predictor.
    SplitResult evaluate_validation_split(const ValidationPartition& partition) {
        ForwardPass pass = make_forward_pass();
        const std::vector<std::int32_t> rows = dataset_.get_split_indices(Split::validation);
        const NetworkOutputs outputs = pass.compute_outputs(inputs_, rows);

        const auto ood_rows = sample_ood_reference_rows(context_.config, dataset_);
        const Tensor ood_features =
            dataset_.has_images() ? pass.compute_outputs(inputs_, ood_rows).ood_features : Tensor();
        model_.ood_detector = fit_ood_detector(model_, {inputs_, ood_rows, ood_features});

        SplitResult split = make_split_result(rows, outputs);
        fit_conformal_predictor(split, partition);
        add_metrics(split);
        return split;
    }

    SplitResult evaluate_test_split() {
        const std::vector<std::int32_t> rows = dataset_.get_split_indices(Split::test);
        if (rows.empty()) return {};
        SplitResult split =
            make_split_result(rows, make_forward_pass().compute_outputs(inputs_, rows));
        add_metrics(split);
        return split;
    }

private:
    // A new pass per split chooses the batch sizes of `evaluate_inputs`, for bit-identical results.
    ForwardPass make_forward_pass() {
        return {model_, parameters_, context_.input_binder, DType::f32};
    }

    SplitResult make_split_result(const std::vector<std::int32_t>& rows,
                                  const NetworkOutputs& outputs) const {
        SplitResult split{.rows = rows, .head_parameters = outputs.head_parameters};
        for (const std::int32_t row : rows) split.labels.push_back(dataset_.labels[row]);
        split.probabilities =
            compute_class_probabilities(model_.architecture, model_.calibration,
                                        split.head_parameters, context_.execution.thread_count);
        split.ood_scores = compute_ood_scores(model_, {inputs_, rows, outputs.ood_features});
        return split;
    }

    void fit_conformal_predictor(const SplitResult& split, const ValidationPartition& partition) {
        ConformalPredictor& conformal = model_.conformal;
        for (const std::int32_t row : partition.conformal_rows) {
            const Index i = std::ranges::lower_bound(split.rows, row) - split.rows.begin();
            const Probabilities p = get_probability_row(split.probabilities, i);
            const std::int32_t grade = decode_grade(p, model_.decoding_rule);
            conformal.scores.push_back(compute_conformal_score(p, grade, split.labels[i]));
            conformal.labels.push_back(split.labels[i]);
        }
        fit_thresholds(conformal, model_.architecture.classes);
    }

    void add_metrics(SplitResult& split) const {
        std::vector<std::int32_t> groups;
        for (const std::int32_t row : split.rows) groups.push_back(dataset_.groups[row]);
        split.predictions = make_predictions(model_, {split.probabilities, split.ood_scores});
        split.metrics = compute_model_metrics(
            model_, split.labels, split.probabilities.values<float>(), split.predictions, groups);
    }

    const TrainingContext& context_;
    const Dataset& dataset_;
    const PreparedInputs& inputs_ = dataset_.get_input();
    Model& model_;
    Parameters parameters_;
};

}  // namespace

TrainingResult calibrate_and_evaluate(const TrainingContext& context, const Dataset& dataset,
                                      const ValidationPartition& partition,
                                      const std::vector<MemberResult>& members) {
    TrainingResult result = merge_members(context, members);
    result.model.calibration = calibrate_ensemble(context, members);
    const ProcessGroup* process_group = context.execution.process_group;
    if (process_group == nullptr || process_group->get_rank() == 0) {
        SplitEvaluator evaluator(context, dataset, result.model);
        result.validation = evaluator.evaluate_validation_split(partition);
        result.test = evaluator.evaluate_test_split();
    }
    return result;
}

}  // namespace rung
