#include "tools/compare/comparison.h"

#include <algorithm>
#include <cmath>
#include <mutex>
#include <nlohmann/json.hpp>

#include "data/schema/text.h"
#include "engine/core/error.h"
#include "engine/core/files.h"
#include "engine/core/parallel.h"
#include "engine/distributed/process_group.h"
#include "engine/graph/backend.h"
#include "tools/compare/comparison_report.h"
#include "tools/compare/methods.h"
#include "tools/compare/summary.h"
#include "tools/config/json_text.h"
#include "tools/evaluation/evaluation.h"
#include "tools/evaluation/run_files.h"
#include "tools/report/run_report.h"
#include "tools/training/run_directory_error.h"
#include "tools/training/stopwatch.h"

namespace rung {
namespace {

constexpr const char* decoded_metric_names[] = {"mae", "accuracy", "qwk"};

// The metrics that only a comparison reports. The JSON library writes NaN as null.
Json compute_extra_metrics(const Model& model, const SplitResult& result) {
    if (result.rows.empty()) return Json::object();
    const Tensor raw = compute_class_probabilities(model.architecture, {}, result.head_parameters);
    std::vector<std::int32_t> grades;
    for (Index row = 0; row < std::ssize(result.rows); ++row)
        grades.push_back(decode_grade(get_probability_row(raw, row), model.decoding_rule));
    const Metrics uncalibrated =
        compute_metrics(raw.get_shape()[1], result.labels, grades, raw.values<float>());
    Json json;
    json[uncalibrated_entropy_ratio_key] = uncalibrated["entropy_ratio"].value_or(NAN);
    for (const std::string& rule : get_decoding_rule_names()) {
        const Metrics metrics = compute_decoding_metrics(parse_decoding_rule(rule), result.labels,
                                                         result.probabilities);
        for (const std::string name : decoded_metric_names)
            json[name + '_' + rule] = metrics[name].value_or(NAN);
    }
    return json;
}

struct Trial {
    std::string name;
    Index seed = 0;
    int fold = 0;
};

std::vector<Trial> make_trials(const ComparisonPlan& plan) {
    std::vector<Trial> trials;
    const Index first_seed = plan.config.train.seed;
    for (Index seed = first_seed; seed < first_seed + plan.seed_count; ++seed) {
        const std::string name = format_text("seed{}", seed);
        if (plan.fold_count < 2) trials.push_back({name, seed});
        for (int fold = 0; plan.fold_count >= 2 && fold < plan.fold_count; ++fold) {
            trials.push_back({format_text("{}-{}{}of{}", name, to_string(plan.evaluation_split),
                                          fold + 1, plan.fold_count),
                              seed, fold});
        }
    }
    return trials;
}

template <class Function>
auto run_in_method_context(const std::string& method, const Function& function) {
    try {
        return function();
    } catch (const RunDirectoryError&) {
        throw;  // its path includes the method
    } catch (const Error& error) {
        if (!error.is_user_error()) throw;
        throw error.with_location("method " + quote_text(method));
    }
}

// Job i trains method i % method_count in trial i / method_count, so an interrupted comparison has
// complete trials for a smaller seed count. Jobs are assigned to ranks round-robin.
std::vector<Index> assign_jobs_to_rank(Index job_count, const ProcessGroup* group) {
    const Index world_size = group ? group->get_world_size() : 1;
    std::vector<Index> jobs;
    for (Index i = group ? group->get_rank() : 0; i < job_count; i += world_size) jobs.push_back(i);
    return jobs;
}

class ComparisonRunner {
public:
    ComparisonRunner(const ComparisonPlan& plan, const ExecutionContext& context,
                     const ComparisonLog& log)
        : plan_(plan), context_(context), log_(log), trials_(make_trials(plan)) {}

    Comparison run_all_jobs() && {
        prepare_jobs();
        ProcessGroup* group = context_.process_group;
        const Index method_count = std::ssize(configs_);
        const auto jobs = assign_jobs_to_rank(method_count * std::ssize(trials_), group);
        remaining_job_count_ = std::ssize(jobs);
        // A small network cannot saturate several cores, so its runs execute in parallel instead.
        const bool is_parallel = is_small_network_ && std::ssize(jobs) > 1;
        const ExecutionContext local_context =
            context_.make_local_context(is_parallel ? 1 : context_.thread_count);
        parallel_for(is_parallel ? context_.thread_count : 1, std::ssize(jobs), [&](Index i, int) {
            const Index method = jobs[i] % method_count, trial = jobs[i] / method_count;
            run_in_method_context(plan_.methods[method],
                                  [&] { run_job(method, trial, local_context); });
        });
        // The entries of other ranks are zero before the all-reduce.
        const Tensor& metrics = result_.metric_values;
        if (group) group->all_reduce(metrics.elements(), metrics.get_element_count());
        return std::move(result_);
    }

private:
    // Validates each method before decoding the data where possible, and otherwise before any run.
    void prepare_jobs() {
        for (const std::string& method : plan_.methods) {
            if (std::ranges::count(plan_.methods, method) > 1)
                throw make_config_error("duplicate method {} in --methods; expected each once",
                                        quote_text(method));
            configs_.push_back(
                run_in_method_context(method, [&] { return apply_method(plan_.config, method); }));
        }
        make_backend(plan_.config.train, context_.make_local_context(1));
        samples_ = load_samples(plan_.config.data, plan_.config.data.path, context_.thread_count);
        const Dataset first = make_trial_dataset(trials_[0], context_.thread_count);
        std::ranges::for_each(first.diagnostics, log_);
        is_small_network_ = !first.has_images() && plan_.config.train.device == "cpu";

        result_.methods = plan_.methods;
        result_.evaluation_split = plan_.evaluation_split;
        for (std::size_t i = 0; i < configs_.size(); ++i) {
            if (first.has_images() && plan_.methods[i] == "pom") {
                throw make_config_error(
                    "method pom is a linear model and requires table input, got images")
                    .with_hint("Use cumulative+cross_entropy.");
            }
            result_.descriptions.push_back(run_in_method_context(plan_.methods[i], [&] {
                return describe_method(resolve_config(configs_[i], first.schema));
            }));
        }
        TrainingCallback callback;
        check_same_run_on_all_ranks(resolve_config(configs_[0], first.schema), first,
                                    context_.process_group, callback);
        for (const Trial& trial : trials_) result_.trials.push_back(trial.name);
        result_.split_description = first.split_description;
        result_.metric_values = Tensor(
            DType::f64, {std::ssize(configs_), std::ssize(trials_), std::ssize(metric_names_)});
    }

    Config apply_trial(Config config, const Trial& trial) const {
        config.train.seed = trial.seed;
        if (plan_.fold_count >= 2) {
            config.fold = {.fold_count = plan_.fold_count,
                           .fold_index = trial.fold,
                           .rotates_test_split = plan_.evaluation_split == Split::test};
        }
        return config;
    }

    Dataset make_trial_dataset(const Trial& trial, int threads) const {
        Dataset dataset =
            make_dataset(samples_, apply_trial(plan_.config, trial).get_split_options(), threads);
        if (dataset.get_split_indices(plan_.evaluation_split).empty()) {
            throw make_config_error("the {} split has 0 samples; expected at least 1",
                                    to_string(plan_.evaluation_split))
                .with_location(plan_.config.file.string())
                .with_hint("Set its fraction in data.split, or use cross-validation folds.");
        }
        return dataset;
    }

    void run_job(Index method, Index trial_index, const ExecutionContext& context) {
        const Trial& trial = trials_[trial_index];
        const Dataset dataset = make_trial_dataset(trial, context.thread_count);
        const ResolvedConfig config =
            resolve_config(apply_trial(configs_[method], trial), dataset.schema);
        const auto path = plan_.output_directory / plan_.methods[method] / trial.name;
        const auto log_message = [&](const std::string& text) {
            const std::lock_guard lock(log_mutex_);
            log_(format_text("{} {}: {}", plan_.methods[method], trial.name, text));
        };
        RunDirectory directory(path, plan_.existing_run_policy,
                               [](const auto& run_path) { return render_run_report(run_path); });

        const Stopwatch stopwatch;
        std::optional<Json> metrics = directory.load_finished_metrics(config, dataset);
        const bool was_finished = metrics && std::filesystem::exists(path / compared_file_name);
        if (!was_finished) {
            TrainingCallback callback;
            Checkpointer checkpointer({path / checkpoint_file_name, plan_.existing_run_policy,
                                       plan_.cancellation, log_message});
            const TrainingResult run =
                run_training(config, dataset, context, callback, checkpointer);
            directory.write_results(
                run, dataset, checkpointer,
                format_json_file({{"validation", compute_extra_metrics(run.model, run.validation)},
                                  {"test", compute_extra_metrics(run.model, run.test)}}));
            metrics = serialize_run_metrics(run, dataset);
        }
        const std::string split(to_string(plan_.evaluation_split));
        Json merged = metrics->at(split);
        merged.update(read_json(path / compared_file_name).at(split));
        Index offset = (method * std::ssize(trials_) + trial_index) * std::ssize(metric_names_);
        for (const std::string& name : metric_names_) {
            const Json value = merged.value(name, Json());
            result_.metric_values.elements().set(offset++,
                                                 value.is_number() ? value.get<double>() : NAN);
        }

        const std::string duration = format_text("{:.1f} s", stopwatch.get_elapsed_seconds());
        log_message(format_text("{}; {} left", was_finished ? "already completed" : duration,
                                --remaining_job_count_));
    }

    const ComparisonPlan& plan_;
    ExecutionContext context_;
    const ComparisonLog& log_;
    std::vector<Trial> trials_;
    std::vector<std::string> metric_names_ = get_comparison_metric_names();
    std::vector<Config> configs_;
    std::shared_ptr<const SampleSet> samples_;
    bool is_small_network_ = false;
    std::mutex log_mutex_;
    std::atomic<Index> remaining_job_count_ = 0;
    Comparison result_;
};

}  // namespace

std::vector<std::string> get_comparison_metric_names() {
    std::vector<std::string> names;
    for (const NamedMetric& metric : compute_metrics(2, {}, {}).values)
        names.push_back(metric.name);
    names.emplace_back(uncalibrated_entropy_ratio_key);
    for (const std::string name : decoded_metric_names) {
        for (const std::string& rule : get_decoding_rule_names())
            names.push_back(name + '_' + rule);
    }
    return names;
}

Comparison compare_methods(const ComparisonPlan& plan, const ExecutionContext& context,
                           const ComparisonLog& log) {
    return ComparisonRunner(plan, context, log).run_all_jobs();
}

Comparison compare_and_write_results(const ComparisonPlan& plan, const ExecutionContext& context,
                                     const ComparisonLog& log) {
    if (context.process_group != nullptr && context.process_group->get_rank() != 0)
        return compare_methods(plan, context, log);
    const std::filesystem::path& directory = plan.output_directory;
    const DirectoryLock lock(directory);
    Comparison comparison = compare_methods(plan, context, log);
    write_file(directory / "comparison.json", format_json_file(serialize_comparison(comparison)));
    write_file(directory / "comparison.csv", format_comparison_csv(comparison));
    write_file(directory / report_file_name, render_comparison_report(comparison));
    return comparison;
}

}  // namespace rung
