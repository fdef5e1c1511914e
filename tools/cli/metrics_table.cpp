#include "tools/cli/metrics_table.h"

#include <nlohmann/json.hpp>

#include "engine/core/format.h"
#include "tools/cli/terminal.h"

namespace rung {
namespace {

std::string format_cell(const Json& value) {
    if (value.is_number_integer()) return value.dump();
    return format_metric(value.is_number() ? MetricValue(value.get<double>()) : std::nullopt);
}

void add_confidence_intervals(TextRows& rows, const Json& metrics) {
    rows[0].insert(rows[0].end(), {"95% CI", "constant baseline"});
    const Json intervals = metrics.value("error_bars", Json::object());
    const Json constant = metrics.value("constant", Json::object());
    for (auto row = rows.begin() + 1; row != rows.end(); ++row) {
        const std::string name = row->front();
        const Json interval = intervals.value(name, Json());
        row->push_back(
            interval.is_null() ? "" : format_cell(interval[0]) + " to " + format_cell(interval[1]));
        row->push_back(constant.contains(name) ? format_cell(constant[name]) : "");
    }
}

// With many thresholds the table would scroll the metrics off screen; --json includes all of them.
std::string format_threshold_table(const Json& metrics) {
    constexpr std::size_t max_threshold_count = 10;
    if (!metrics.contains("cuts") || metrics["cuts"].size() > max_threshold_count) return "";
    TextRows rows = {{"at least", "sensitivity", "specificity", "auc"}};
    for (const Json& threshold : metrics["cuts"]) {
        rows.push_back({threshold["at_least"], format_cell(threshold["sensitivity"]),
                        format_cell(threshold["specificity"]), format_cell(threshold["auc"])});
    }
    return '\n' + format_table(rows);
}

}  // namespace

std::string format_metric(const MetricValue& metric) {
    return metric ? format_text("{:.3f}", *metric) : "-";
}

std::string format_metrics_table(const Json& columns) {
    TextRows rows = {{""}};
    for (const auto& column : columns.items()) rows[0].push_back(column.key());
    for (const auto& [name, value] : columns.front().items()) {
        if (!value.is_number() && !value.is_null()) continue;
        rows.push_back({name});
        for (const Json& metrics : columns)
            rows.back().push_back(format_cell(metrics.contains(name) ? metrics[name] : Json()));
    }
    if (columns.back().is_null()) return format_table(rows);
    add_confidence_intervals(rows, columns.back());
    return format_table(rows) + format_threshold_table(columns.back());
}

std::string format_class_frequency_table(const Json& metrics) {
    TextRows rows = {{"grade", "predicted", "observed", ""}};
    for (const Json& class_metrics : metrics.at("per_class")) {
        rows.push_back({class_metrics["class"], format_cell(class_metrics["predicted_share"]),
                        format_cell(class_metrics["share"]),
                        class_metrics["share_is_off"] == true ? "*" : ""});
    }
    return format_table(rows);
}

void print_coverage_warning(const Json& metrics) {
    const Json warning = metrics.value("intervals", Json::object()).value("note", Json());
    if (warning.is_string()) print_message(warning.get<std::string>());
}

}  // namespace rung
