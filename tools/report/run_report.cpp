// Computes the fields of the template run.html, which holds the text.
#include "tools/report/run_report.h"

#include <algorithm>
#include <ranges>

#include "data/schema/label_encoder.h"
#include "data/schema/text.h"
#include "engine/core/error.h"
#include "tools/config/json_text.h"
#include "tools/report/page/page.h"
#include "tools/report/run_charts.h"

namespace rung {
namespace {

constexpr std::size_t max_error_examples = 9;
constexpr std::size_t max_listed_classes = 12;

// `path` has keys and indices separated by "/". Returns null if any of them is absent.
Json find_json(const Json& json, const std::string& path) {
    return json.value(Json::json_pointer('/' + path), Json());
}

std::optional<double> find_number(const Json& json, const std::string& path) {
    const Json value = find_json(json, path);
    return value.is_number() ? std::optional(value.get<double>()) : std::nullopt;
}

// Each metric with its confidence interval and constant baseline, in the formats of run.html.
Json format_metrics(const Json& metrics) {
    Json fields = Json::object();
    const auto format_value = [&](const std::string& path) -> Json {
        const std::optional<double> value = find_number(metrics, path);
        if (!value) return {};
        return {{"exact", format_decimal(value)},
                {"short", format_decimal(value, 2)},
                {"percent", format_percent(value)}};
    };
    for (const auto& [name, value] : metrics.items()) {
        if (!value.is_number() && !value.is_null()) continue;
        fields[name] = {{"value", format_value(name)},
                        {"low", format_value("error_bars/" + name + "/0")},
                        {"high", format_value("error_bars/" + name + "/1")},
                        {"constant", format_value("constant/" + name)}};
    }
    return fields;
}

Json make_metric_rows(const RunRecord& run, const Json& metrics) {
    Json rows = Json::array();
    for (const auto& [name, fields] : metrics.items()) {
        if (name == "count") continue;
        Json& row = rows.emplace_back(fields);
        row["name"] = name;
        row["description"] = get_metric_description(name);
        row["validation"] = format_decimal(find_number(run.metrics.at("validation"), name));
    }
    return rows;
}

// The claims of the summary. A claim is made only if the confidence interval supports it.
Json evaluate_claims(const RunRecord& run, std::optional<double> target_coverage) {
    const Json& metrics = run.get_split_metrics();
    const double baseline = find_number(metrics, "constant/mae").value_or(NAN);
    const double mae = find_number(metrics, "mae").value_or(NAN);
    const bool is_better = find_number(metrics, "error_bars/mae/1").value_or(NAN) < baseline;
    const double max_coverage = find_number(metrics, "error_bars/coverage/1").value_or(NAN);
    return {{"beats_baseline", is_better},
            {"may_beat_baseline", !is_better && mae < baseline},
            {"loses_to_baseline", mae >= baseline},
            {"undercovers", max_coverage < target_coverage.value_or(NAN)},
            {"few_samples", metrics.at("count") < 100}};
}

// The class with the highest MAE among those with at least `min_count` samples.
Json find_worst_class(const RunRecord& run) {
    constexpr int min_count = 10;
    const Json* worst = nullptr;
    for (const Json& entry : run.get_split_metrics().at("per_class")) {
        if (entry.at("count") < min_count || entry.at("mae") == 0) continue;
        if (worst == nullptr || entry.at("mae") > worst->at("mae")) worst = &entry;
    }
    if (worst == nullptr) return {};
    return {{"name", worst->at("class")},
            {"mae", format_decimal(find_number(*worst, "mae"), 2)},
            {"recall", format_percent(find_number(*worst, "recall"))}};
}

Json make_class_rows(const RunRecord& run) {
    Json rows = Json::array();
    for (const Json& entry : run.get_split_metrics().at("per_class")) {
        rows.push_back({{"name", entry.at("class")},
                        {"count", entry.at("count")},
                        {"mae", format_decimal(find_number(entry, "mae"), 2)},
                        {"recall", format_percent(find_number(entry, "recall"))},
                        {"precision", format_percent(find_number(entry, "precision"))},
                        {"coverage", format_percent(find_number(entry, "coverage"))}});
    }
    return rows;
}

Json make_threshold_rows(const RunRecord& run) {
    Json rows = Json::array();
    for (const Json& threshold : find_json(run.get_split_metrics(), "cuts")) {
        rows.push_back({{"name", threshold.at("at_least")},
                        {"sensitivity", format_percent(find_number(threshold, "sensitivity"))},
                        {"specificity", format_percent(find_number(threshold, "specificity"))},
                        {"auc", format_decimal(find_number(threshold, "auc"))}});
    }
    return rows;
}

// MAE and coverage by referral reason, which show whether referral selects the difficult samples.
Json make_referral_rows(const RunRecord& run) {
    std::map<std::string, std::vector<const PredictionRecord*>> by_reason;
    for (const PredictionRecord& record : run.predictions)
        by_reason[record.referral_reason].push_back(&record);
    Json rows = Json::array();
    for (const auto& [reason, records] : by_reason) {
        const auto count = static_cast<double>(records.size());
        double total_error = 0, covered = 0;
        for (const PredictionRecord* record : records) {
            total_error += record->get_absolute_error();
            covered += record->is_label_in_interval() ? 1 : 0;
        }
        rows.push_back(
            {{"reason", reason},
             {"count", records.size()},
             {"fraction", format_percent(count / static_cast<double>(run.predictions.size()))},
             {"mae", format_decimal(total_error / count, 2)},
             {"coverage", format_percent(covered / count)}});
    }
    return rows;
}

Json make_frequency_fields(const RunRecord& run) {
    const Json& validation = run.metrics.at("validation");
    std::vector<double> predicted, observed;
    std::vector<std::string> mismatched;
    for (const Json& entry : validation.at("per_class")) {
        predicted.push_back(find_number(entry, "predicted_share").value_or(NAN));
        observed.push_back(find_number(entry, "share").value_or(NAN));
        if (find_json(entry, "share_is_off") == true) mismatched.push_back(entry.at("class"));
    }
    return {{"chart", plot_class_fractions(run, predicted, observed)},
            {"mismatched", quote_list(mismatched, 6)},
            {"unimodal", validation.contains("one_peak_suits")}};
}

// Sorted by descending absolute error, then by ascending probability of the label.
std::vector<Index> find_largest_errors(const std::vector<PredictionRecord>& records) {
    std::vector<Index> indices;
    for (Index i = 0; i < std::ssize(records); ++i) {
        if (records[i].get_absolute_error() > 0) indices.push_back(i);
    }
    std::ranges::stable_sort(indices, std::less(), [&](Index i) {
        return std::pair(-records[i].get_absolute_error(),
                         records[i].probabilities[records[i].label]);
    });
    indices.resize(std::min(indices.size(), max_error_examples));
    return indices;
}

Json make_error_examples(const RunRecord& run, const PrivacyOptions& privacy, int threads) {
    const std::vector<Index> indices = find_largest_errors(run.predictions);
    const std::vector<SampleDetails> details =
        (privacy.groups || privacy.thumbnails) && !indices.empty()
            ? load_sample_details(run.directory, indices, threads)
            : std::vector<SampleDetails>(indices.size());
    Json examples = Json::array();
    for (const auto& [index, detail] : std::views::zip(indices, details)) {
        const PredictionRecord& record = run.predictions[index];
        const auto [low, high] = record.interval;
        examples.push_back({{"chart", plot_distribution(run, record)},
                            {"label", run.classes[record.label]},
                            {"grade", run.classes[record.grade]},
                            {"low", run.classes[low]},
                            {"high", high > low ? run.classes[high] : ""},
                            {"probability", format_percent(record.probabilities[record.label])},
                            {"refer", record.referral_reason},
                            {"name", privacy.names ? record.name : ""},
                            {"group", privacy.groups ? detail.group : ""},
                            {"thumbnail", privacy.thumbnails ? detail.thumbnail : ""}});
    }
    return examples;
}

// Most keys of `data` name files or columns, so only those on an allowlist are included.
Json make_config_rows(const Json& config) {
    Json rows = Json::array();
    const auto add_row = [&](const std::string& key, const Json& value) {
        const bool is_local_file =
            key == "model.weights" && !format_compact_json(value).starts_with("\"hf:");
        if (value.is_null()) return;
        rows.push_back({{"key", key},
                        {"text", is_local_file       ? "a local file"
                                 : value.is_string() ? value.get<std::string>()
                                                     : format_compact_json(value)}});
    };
    for (const std::string key : {"bins", "size", "augment", "balance"}) {
        add_row("data." + key, find_json(config, "data/" + key));
    }
    for (const auto& [section, entries] : config.items()) {
        if (section == "loss") add_row(section, entries);
        if (section == "loss" || section == "data" || section == "about") continue;
        for (const auto& [key, value] : entries.items()) add_row(section + '.' + key, value);
    }
    return rows;
}

std::string format_classes(const RunRecord& run) {
    if (run.classes.size() > max_listed_classes) {
        return format_text("{} < {} < … < {}", run.classes[0], run.classes[1], run.classes.back());
    }
    const Json bins = find_json(run.config, "data/bins");
    const bool is_binned = bins.size() + 1 == run.classes.size();
    return LabelEncoder{run.classes,
                        is_binned ? bins.get<std::vector<double>>() : std::vector<double>()}
        .to_string();
}

Json make_charts(const RunRecord& run, std::optional<double> target_coverage) {
    return {{"loss", plot_loss_curve(run)},
            {"accuracy", plot_learning_curve(run, "accuracy", "Validation accuracy")},
            {"qwk", plot_learning_curve(run, "qwk", "Validation kappa (QWK)")},
            {"mae", plot_learning_curve(run, "mae", "Validation error (MAE)")},
            {"confusion", plot_confusion_matrix(run)},
            {"reliability", plot_reliability_diagram(run)},
            {"confidence", plot_confidence_histograms(run)},
            {"coverage", plot_coverage_by_class(run, target_coverage)}};
}

Json make_page_fields(const RunRecord& run, const PrivacyOptions& privacy, int threads) {
    const Json& split_metrics = run.get_split_metrics();
    const std::optional<double> target_coverage = find_number(split_metrics, "intervals/coverage");
    const Json label = find_json(run.config, "data/label");
    const Json head = find_json(run.config, "model/head");
    const Json members = find_json(run.config, "ensemble/members");
    const Json metrics = format_metrics(split_metrics);
    return {
        {"label", label.is_string() ? label : Json()},
        {"backbone", find_json(run.config, "model/backbone")},
        {"head", head.is_object() ? head.at("name") : head},
        {"members", members.is_number() && members > 1 ? members : Json()},
        {"classes", run.classes.size()},
        {"class_list", format_classes(run)},
        {"split", run.evaluated_split},
        {"has_test_split", !run.predictions.empty()},
        {"samples", split_metrics.at("count")},
        {"split_description", find_json(split_metrics, "kept_apart")},
        {"intervals", find_json(split_metrics, "intervals")},
        {"target_coverage", target_coverage ? format_text("{:g}%", 100 * *target_coverage) : ""},
        {"is_private", privacy.names || privacy.groups || privacy.thumbnails},
        {"metrics", metrics},
        {"claims", evaluate_claims(run, target_coverage)},
        {"worst_class", find_worst_class(run)},
        {"charts", make_charts(run, target_coverage)},
        {"frequencies", make_frequency_fields(run)},
        {"metric_rows", make_metric_rows(run, metrics)},
        {"class_rows", make_class_rows(run)},
        {"threshold_rows", make_threshold_rows(run)},
        {"long_tables", run.classes.size() > max_listed_classes},
        {"referral_rows", make_referral_rows(run)},
        {"error_examples", make_error_examples(run, privacy, threads)},
        {"config_rows", make_config_rows(run.config)}};
}

}  // namespace

std::string render_run_report(const std::filesystem::path& directory, const PrivacyOptions& privacy,
                              int threads) try {
    return render_template("run.html",
                           make_page_fields(read_run_record(directory), privacy, threads));
} catch (const Json::exception& error) {
    throw make_data_error("unexpected structure in config.json or metrics.json: {}", error.what())
        .with_location(escape_control_characters(directory.string()))
        .with_hint("Restore the files, or train again.");
}

}  // namespace rung
