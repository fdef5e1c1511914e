// Trains several methods on the same trials. A trial is a seed and an optional fold. These
// determine the split, the initial weights and the batch order, so differences between methods are
// paired.
//
// Each run has a regular run directory. Completed runs are reused, and incomplete ones resume from
// their checkpoints.
#pragma once

#include <functional>

#include "tools/training/run_directory.h"

namespace rung {

struct ComparisonPlan {
    Config config;
    std::vector<std::string> methods;
    int seed_count = 1;  // consecutive, from train.seed
    int fold_count = 0;  // if >= 2, evaluation_split rotates over grouped, stratified folds
    Split evaluation_split = Split::test;
    std::filesystem::path output_directory;
    ExistingRunPolicy existing_run_policy = ExistingRunPolicy::resume;
    CancellationToken* cancellation = nullptr;  // may be null
};

// The entropy ratio before calibration, as reported by Shaham et al.
inline constexpr char uncalibrated_entropy_ratio_key[] = "entropy_ratio_uncalibrated";

// The standard metrics, the uncalibrated entropy ratio, and three metrics per decoding rule.
std::vector<std::string> get_comparison_metric_names();

struct Comparison {
    std::vector<std::string> methods;
    std::vector<std::string> descriptions;
    std::vector<std::string> trials;
    Split evaluation_split = Split::test;
    std::string split_description;
    // f64 [methods, trials, metrics]; NaN where a metric is undefined.
    Tensor metric_values;
};

// Receives diagnostics and run completions. Calls are serialized, but may come from any thread.
using ComparisonLog = std::function<void(const std::string&)>;

// With a process group, every rank must call this, and each receives the full result.
Comparison compare_methods(const ComparisonPlan& plan, const ExecutionContext& context,
                           const ComparisonLog& log);

// compare_methods under a lock on plan.output_directory, where rank 0 then writes comparison.json,
// comparison.csv and report.html.
Comparison compare_and_write_results(const ComparisonPlan& plan, const ExecutionContext& context,
                                     const ComparisonLog& log);

}  // namespace rung
