// Builds the context of the template comparison.html.
#include "tools/compare/comparison_report.h"

#include <nlohmann/json.hpp>
#include <numbers>
#include <ranges>

#include "data/schema/text.h"
#include "tools/compare/summary.h"
#include "tools/config/strings.h"
#include "tools/report/page/chart.h"
#include "tools/report/page/page.h"

namespace rung {
namespace {

struct ReportColumn {
    const char* metric;
    int direction;      // 1 if higher is better, -1 if lower is better, 0 if neither
    const char* title;  // of the chart; null for no chart
};

constexpr ReportColumn report_columns[] = {{"mae", -1, "Mean error (MAE)"},
                                           {"accuracy", 1, "Accuracy"},
                                           {"one_off", 1, nullptr},
                                           {"qwk", 1, "Weighted kappa (QWK)"},
                                           {"unimodal", 0, nullptr},
                                           {"entropy_ratio", 0, nullptr},
                                           {"nll", -1, "Negative log likelihood"},
                                           {"ece", -1, "Calibration error (ECE)"},
                                           {"coverage", 0, nullptr},
                                           {"width", 0, "Interval width"}};

// Ties go to the first method. Returns -1 if `metric` is undefined for every method.
Index find_best_method(const Comparison& comparison, const std::string& metric, int direction) {
    Index best = -1;
    double best_score = -HUGE_VAL;
    for (Index method = 0; method < std::ssize(comparison.methods); ++method) {
        const double score =
            direction * summarize_metric(comparison, method, metric).mean.value_or(NAN);
        if (direction == 0 || !(score > best_score)) continue;
        best_score = score;
        best = method;
    }
    return best;
}

// `best` was selected post hoc, so the Bonferroni correction counts all pairs of methods.
bool is_significantly_worse(const Comparison& comparison, Index method, Index best) {
    const SummaryStatistics difference =
        summarize_paired_difference(comparison, method, best, "mae");
    if (!difference.stddev || !(*difference.mean > 0)) return false;
    const auto methods = static_cast<double>(comparison.methods.size());
    const double t = *difference.mean / *difference.stddev * std::sqrt(difference.count);
    return compute_t_test_p_value(t, difference.count - 1) * methods * (methods - 1) / 2 < 0.05;
}

Json summarize_ranking(const Comparison& comparison) {
    const auto describe_best_method = [&](const char* metric) -> Json {
        const Index best = find_best_method(comparison, metric, -1);
        if (best < 0) return {};
        return {{"name", comparison.methods[best]},
                {metric, format_decimal(summarize_metric(comparison, best, metric).mean)}};
    };
    const Index best = find_best_method(comparison, "mae", -1);
    std::vector<std::string> worse, tied, multimodal;
    for (Index method = 0; method < std::ssize(comparison.methods); ++method) {
        const std::string& name = comparison.methods[method];
        if (summarize_metric(comparison, method, "unimodal").mean.value_or(1) < 1)
            multimodal.push_back(name);
        if (best < 0 || method == best || comparison.trials.size() < 2) continue;
        (is_significantly_worse(comparison, method, best) ? worse : tied).push_back(name);
    }
    return {{"best_mae", describe_best_method("mae")},
            {"best_nll", describe_best_method("nll")},
            {"worse", join_strings(worse, ", ")},
            {"tied", join_strings(tied, ", ")},
            {"multimodal", join_strings(multimodal, ", ")}};
}

Chart make_trials_chart(const Comparison& comparison, const ReportColumn& column) {
    Chart chart{
        .title = column.title,
        .y = {.names = comparison.methods},
        .series = {{"trial", Mark::dots, {}, 5}, {"mean", Mark::means}},
        .height = std::max(130.0, 80 + 24.0 * static_cast<double>(comparison.methods.size()))};
    for (Index method = 0; method < std::ssize(comparison.methods); ++method) {
        const auto y = static_cast<double>(method);
        for (const double value : get_trial_values(comparison, method, column.metric)) {
            chart.series[0].points.push_back({value, y});
        }
        const MetricValue mean = summarize_metric(comparison, method, column.metric).mean;
        chart.series[1].points.push_back({mean.value_or(NAN), y});
    }
    return chart;
}

Json make_summary_table(const Comparison& comparison, bool is_difference, bool& any_partial) {
    const auto summarize = is_difference ? summarize_difference_from_first : summarize_metric;
    Json rows = Json::array();
    for (Index method = is_difference ? 1 : 0; method < std::ssize(comparison.methods); ++method) {
        Json cells = Json::array();
        for (const ReportColumn& column : report_columns) {
            const SummaryStatistics statistics = summarize(comparison, method, column.metric);
            const bool has_plus = is_difference && statistics.mean && *statistics.mean >= 0;
            const bool is_partial =
                statistics.mean && statistics.count < std::ssize(comparison.trials);
            const Index best = find_best_method(comparison, column.metric, column.direction);
            any_partial |= is_partial;
            cells.push_back({{"mean", (has_plus ? "+" : "") + format_decimal(statistics.mean)},
                             {"stddev", statistics.stddev ? format_decimal(statistics.stddev) : ""},
                             {"partial", is_partial},
                             {"is_best", !is_difference && method == best}});
        }
        rows.push_back({{"name", comparison.methods[method]}, {"cells", cells}});
    }
    return {{"differences", is_difference}, {"rows", rows}};
}

}  // namespace

// With t = sqrt(n) tan(a), the density of the angle a is proportional to cos(a)^(n - 1).
double compute_t_test_p_value(double t, Index degrees_of_freedom) {
    const auto integrate_tail = [&](double first) {
        constexpr int steps = 2000;
        const double step = (std::numbers::pi / 2 - first) / steps;
        double mass = 0;
        for (int i = 0; i < steps; ++i)
            mass += std::pow(std::cos(first + (i + 0.5) * step), degrees_of_freedom - 1);
        return mass * step;
    };
    return integrate_tail(std::atan(std::abs(t) / std::sqrt(degrees_of_freedom))) /
           integrate_tail(0);
}

std::string render_comparison_report(const Comparison& comparison) {
    const bool has_multiple_methods = comparison.methods.size() > 1;
    Json page = summarize_ranking(comparison);
    page.update({{"method_count", comparison.methods.size()},
                 {"multiple_methods", has_multiple_methods},
                 {"baseline", comparison.methods[0]},
                 {"split", to_string(comparison.evaluation_split)},
                 {"is_test_split", comparison.evaluation_split == Split::test},
                 {"trials", format_count(std::ssize(comparison.trials), "trial")},
                 {"one_trial", comparison.trials.size() == 1},
                 {"split_description", comparison.split_description}});
    for (const ReportColumn& column : report_columns) {
        const std::string description = get_metric_description(column.metric);
        page["columns"].push_back({{"name", column.metric}, {"description", description}});
        if (column.title == nullptr) continue;
        page["charts"].push_back(
            {{"chart", make_trials_chart(comparison, column)}, {"description", description}});
    }
    for (const auto& [name, text] : std::views::zip(comparison.methods, comparison.descriptions))
        page["methods"].push_back({{"name", name}, {"description", text}});
    bool any_partial = false;
    page["tables"].push_back(make_summary_table(comparison, false, any_partial));
    if (has_multiple_methods)
        page["tables"].push_back(make_summary_table(comparison, true, any_partial));
    page["any_partial"] = any_partial;
    return render_template("comparison.html", page);
}

}  // namespace rung
