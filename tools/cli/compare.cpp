// rung compare: trains several methods and tabulates their metrics.
#include <algorithm>

#include "tools/cli/command.h"
#include "tools/cli/signal_handlers.h"
#include "tools/compare/comparison_report.h"
#include "tools/compare/methods.h"
#include "tools/compare/summary.h"
#include "tools/config/strings.h"

namespace rung {
namespace {

std::string format_statistics(const SummaryStatistics& statistics, Index trial_count,
                              bool with_sign) {
    if (!statistics.mean) return "-";
    const std::string mean = with_sign ? format_text("{:+.3f}", *statistics.mean)
                                       : format_text("{:.3f}", *statistics.mean);
    return (statistics.count < trial_count ? "*" : "") + mean +
           (statistics.stddev ? format_text(" ±{:.3f}", *statistics.stddev) : "");
}

class CompareCommand : public Command {
    void declare_options(OptionParser& parser) override {
        parser.set_help(
            "Train several methods on the same splits and seeds, and tabulate them",
            {"rung compare examples/abalone.json --methods proposed,regression,classification,pom",
             "rung compare job.json --methods config,coral,normal+emd --folds 5 --split validation",
             "mpirun -n 4 rung compare job.json --methods proposed,dldl,sord,liu --seeds 3"});
        parser.add_config_arguments(config_path_, overrides_);
        parser.add_option("--methods", plan_.methods,
                          "The first is the baseline. Each is HEAD+LOSS, or " +
                              join_alternatives(get_method_names()));
        parser.add_option("--seeds", seed_count_, 1, 10'000,
                          "Number of seeds; by default 5, or 1 with --folds");
        parser.add_option("--folds", plan_.fold_count, 2, 1000,
                          "Number of grouped cross-validation folds");
        parser.add_option("--split", split_, {"test", "validation"},
                          "The split to evaluate; use validation for model selection");
        parser.add_option(
            "--figures", metric_names_,
            "The metrics to print, from " + join_alternatives(get_comparison_metric_names()));
        parser.add_option("--out", "DIR", output_path_,
                          "Output directory; by default runs/CONFIG_NAME-compare");
        parser.add_flag("--overwrite", overwrite_, "Retrain completed runs");
        parser.add_flag(
            "--resume", resume_,
            "The default; with --overwrite, retrain only runs whose config or data changed");
        parser.add_threads_option(thread_count_);
        parser.add_json_flag(is_json_);
    }

    bool is_distributed() const override { return true; }

    int run_command() override {
        // Without --resume, a second --overwrite would retrain the runs that the first completed.
        plan_.cancellation = &install_signal_handlers(
            [overwrites = overwrite_](bool) { return overwrites ? "--overwrite --resume" : ""; });
        check_arguments();
        plan_.config = read_config(config_path_, overrides_);
        plan_.seed_count = seed_count_ > 0 ? seed_count_ : plan_.fold_count > 0 ? 1 : 5;
        plan_.evaluation_split = *parse_split(split_);
        plan_.output_directory = output_path_.empty()
                                     ? get_default_run_directory(config_path_).string() + "-compare"
                                     : output_path_;
        if (overwrite_)
            plan_.existing_run_policy =
                resume_ ? ExistingRunPolicy::update : ExistingRunPolicy::overwrite;

        const Comparison comparison =
            compare_and_write_results(plan_, {thread_count_, get_process_group()}, print_message);
        if (!is_first_rank()) return 0;
        print_message(
            format_text("Saved report.html, comparison.csv, comparison.json and each run in {}",
                        plan_.output_directory.string()));
        is_json_ ? print_json(serialize_comparison(comparison))
                 : print_result(format_comparison(comparison));
        return 0;
    }

    void check_arguments() const {
        if (plan_.methods.empty()) {
            throw make_argument_error("--methods is required: got 0 methods, expected at least 1")
                .with_hint("Example: --methods proposed,regression,classification");
        }
        const std::vector<std::string> names = get_comparison_metric_names();
        for (const std::string& metric : metric_names_) {
            if (std::ranges::contains(names, metric)) continue;
            throw make_argument_error("--figures must be {}, got {}", join_alternatives(names),
                                      quote_text(metric));
        }
        if (std::ranges::contains(plan_.methods, "config")) return;
        for (const std::string& argument : overrides_) {
            if (!argument.starts_with("model.head") && !argument.starts_with("loss")) continue;
            throw make_argument_error(
                "the override {} has no effect, since each method sets its head and loss",
                quote_text(argument))
                .with_hint("Add the method config, which uses it.");
        }
    }

    std::string format_summary_table(const Comparison& comparison, bool is_difference) const {
        TextRows rows = {{"method"}};
        for (const std::string& metric : metric_names_) {
            rows[0].push_back(metric == uncalibrated_entropy_ratio_key ? "(uncalibrated)" : metric);
        }
        for (Index method = is_difference ? 1 : 0; method < std::ssize(comparison.methods);
             ++method) {
            rows.push_back({comparison.methods[method]});
            for (const std::string& metric : metric_names_) {
                const auto summarize_values =
                    is_difference ? summarize_difference_from_first : summarize_metric;
                rows.back().push_back(
                    format_statistics(summarize_values(comparison, method, metric),
                                      std::ssize(comparison.trials), is_difference));
            }
        }
        return format_table(rows);
    }

    std::string format_comparison(const Comparison& comparison) const {
        std::string text = format_text("On the {} split: mean ±standard deviation over {}\n{}\n",
                                       split_, format_count(std::ssize(comparison.trials), "trial"),
                                       format_summary_table(comparison, false));
        if (comparison.methods.size() > 1) {
            text += format_text("Difference from {}, paired by trial\n{}\n", comparison.methods[0],
                                format_summary_table(comparison, true));
        }
        if (text.contains('*')) text += "* Undefined in some trials, which are excluded.\n";
        for (std::size_t i = 0; i < comparison.methods.size(); ++i) {
            text += format_text("{}: {}\n", comparison.methods[i], comparison.descriptions[i]);
        }
        return text + comparison.split_description;
    }

    ComparisonPlan plan_;
    std::string config_path_;
    std::vector<std::string> overrides_;
    int seed_count_ = 0;
    std::string split_ = "test";
    std::vector<std::string> metric_names_ = {"mae",
                                              "one_off",
                                              "spearman",
                                              "qwk",
                                              "unimodal",
                                              "entropy_ratio",
                                              uncalibrated_entropy_ratio_key,
                                              "nll",
                                              "ece"};
    std::string output_path_;
    bool overwrite_ = false;
    bool resume_ = false;
};

}  // namespace

std::unique_ptr<Command> make_compare_command() { return std::make_unique<CompareCommand>(); }

}  // namespace rung
