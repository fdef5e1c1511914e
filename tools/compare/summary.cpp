#include "tools/compare/summary.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "tools/evaluation/csv_writer.h"

namespace rung {
namespace {

SummaryStatistics summarize_values(std::vector<double> values) {
    std::erase_if(values, [](double value) { return std::isnan(value); });
    SummaryStatistics result{std::ssize(values)};
    const auto count = static_cast<double>(result.count);
    if (count > 0) result.mean = std::ranges::fold_left(values, 0.0, std::plus()) / count;
    double squares = 0;
    for (const double value : values) squares += std::pow(value - *result.mean, 2);
    if (count > 1) result.stddev = std::sqrt(squares / (count - 1));
    return result;
}

// The JSON library writes NaN as null.
Json serialize_statistics(const SummaryStatistics& statistics) {
    return {{"mean", statistics.mean.value_or(NAN)}, {"std", statistics.stddev.value_or(NAN)}};
}

}  // namespace

std::vector<double> get_trial_values(const Comparison& comparison, Index method,
                                     const std::string& metric) {
    const std::vector<std::string> names = get_comparison_metric_names();
    const Index column = std::ranges::find(names, metric) - names.begin();
    const TypedPointer rows = comparison.metric_values.slice_rows(method, 1).elements();
    std::vector<double> values;
    for (Index trial = 0; trial < std::ssize(comparison.trials); ++trial) {
        values.push_back(rows[trial * std::ssize(names) + column]);
    }
    return values;
}

SummaryStatistics summarize_metric(const Comparison& comparison, Index method,
                                   const std::string& metric) {
    return summarize_values(get_trial_values(comparison, method, metric));
}

SummaryStatistics summarize_paired_difference(const Comparison& comparison, Index method,
                                              Index baseline, const std::string& metric) {
    std::vector<double> values = get_trial_values(comparison, method, metric);
    const std::vector<double> base = get_trial_values(comparison, baseline, metric);
    std::ranges::transform(values, base, values.begin(), std::minus<>());
    return summarize_values(values);
}

SummaryStatistics summarize_difference_from_first(const Comparison& comparison, Index method,
                                                  const std::string& metric) {
    return summarize_paired_difference(comparison, method, 0, metric);
}

Json serialize_comparison(const Comparison& comparison) {
    Json json = {{"split", to_string(comparison.evaluation_split)},
                 {"trials", comparison.trials},
                 {"kept_apart", comparison.split_description}};
    for (Index method = 0; method < std::ssize(comparison.methods); ++method) {
        Json& entry = json["methods"][comparison.methods[method]];
        entry["description"] = comparison.descriptions[method];
        for (const std::string& metric : get_comparison_metric_names()) {
            entry[metric] = serialize_statistics(summarize_metric(comparison, method, metric));
            entry[metric]["difference"] =
                serialize_statistics(summarize_difference_from_first(comparison, method, metric));
            entry[metric]["values"] = get_trial_values(comparison, method, metric);
        }
    }
    return json;
}

std::string format_comparison_csv(const Comparison& comparison) {
    CsvWriter csv;
    csv.write_text("method").write_text("description").write_text("trials");
    for (const std::string& metric : get_comparison_metric_names()) {
        for (const char* suffix : {"", "_std", "_difference", "_difference_std"})
            csv.write_text(metric + suffix);
    }
    csv.end_row();
    for (Index method = 0; method < std::ssize(comparison.methods); ++method) {
        csv.write_text(comparison.methods[method]).write_text(comparison.descriptions[method]);
        csv.write_number(std::ssize(comparison.trials));
        for (const std::string& metric : get_comparison_metric_names()) {
            for (const auto summarize : {summarize_metric, summarize_difference_from_first}) {
                const auto [count, mean, stddev] = summarize(comparison, method, metric);
                csv.write_number(mean.value_or(NAN)).write_number(stddev.value_or(NAN));
            }
        }
        csv.end_row();
    }
    return csv.release_buffer();
}

}  // namespace rung
