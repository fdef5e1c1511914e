#include "tools/evaluation/serialization.h"

#include <nlohmann/json.hpp>

#include "engine/core/parallel.h"
#include "tools/evaluation/csv_writer.h"

namespace rung {
namespace {

Json serialize_metric(const MetricValue& value) { return value ? Json(*value) : Json(); }

struct CsvRowWriter {
    const std::vector<std::string>& escaped_classes;
    CsvWriter csv;

    void write_text(std::string_view cell) {
        cell.empty() ? csv.write_raw_cell("") : csv.write_text(cell);
    }
    void write_class(std::int32_t index) { csv.write_raw_cell(escaped_classes[index]); }
    void write_number(float value) { csv.write_number(value); }
};

struct JsonRowWriter {
    const std::vector<std::string>& columns;
    const std::vector<std::string>& classes;
    Json row = Json::object();

    void write_value(Json value) { row[columns[row.size()]] = std::move(value); }
    void write_text(const std::string& cell) { write_value(cell.empty() ? Json() : Json(cell)); }
    void write_class(std::int32_t index) { write_value(classes[index]); }
    void write_number(float value) { write_value(value); }
};

}  // namespace

Json serialize_metrics(const Metrics& metrics, const LabelEncoder& label_encoder) {
    Json json = {{"count", metrics.row_count}};
    Json intervals = Json::object();
    Json baselines = Json::object();
    for (const NamedMetric& metric : metrics.values) {
        json[metric.name] = serialize_metric(metric.value);
        if (const auto& interval = metric.confidence_interval) {
            intervals[metric.name] = {interval->low, interval->high};
        }
        if (metric.constant_baseline) baselines[metric.name] = *metric.constant_baseline;
    }
    json["error_bars"] = intervals;
    json["constant"] = baselines;
    json["confusion"] = metrics.confusion;
    for (std::size_t i = 0; i < metrics.per_class.size(); ++i) {
        const ClassMetrics& entry = metrics.per_class[i];
        const auto fraction = compute_ratio(double(entry.row_count), double(metrics.row_count));
        json["per_class"].push_back(
            {{"class", label_encoder.classes[i]},
             {"count", entry.row_count},
             {"recall", serialize_metric(entry.recall)},
             {"precision", serialize_metric(entry.precision)},
             {"mae", serialize_metric(entry.mae)},
             {"coverage", serialize_metric(entry.coverage)},
             {"share", serialize_metric(fraction)},
             {"predicted_share", serialize_metric(entry.predicted_fraction)},
             {"share_is_off", entry.has_fraction_mismatch}});
    }
    for (std::size_t i = 0; i < metrics.per_threshold.size(); ++i) {
        const ThresholdMetrics& entry = metrics.per_threshold[i];
        json["cuts"].push_back({{"at_least", label_encoder.classes[i + 1]},
                                {"sensitivity", serialize_metric(entry.sensitivity)},
                                {"specificity", serialize_metric(entry.specificity)},
                                {"auc", serialize_metric(entry.auc)}});
    }
    return json;
}

Json serialize_metrics(const Metrics& metrics, const Model& model) {
    Json json = serialize_metrics(metrics, model.preprocessing.label_encoder);
    const std::string warning = format_coverage_warning(model);
    json["intervals"] = {{"coverage", model.conformal.coverage},
                         {"per_class", model.conformal.per_class},
                         {"set_aside", model.conformal.scores.size()},
                         {"note", warning.empty() ? Json() : Json(warning)}};
    return json;
}

PredictionTable::PredictionTable(const Model& model, bool has_labels, bool has_at_least)
    : model_(model), has_labels_(has_labels), has_at_least_(has_at_least), columns_{"input"} {
    const std::vector<std::string>& classes = model.preprocessing.label_encoder.classes;
    if (has_labels) columns_.emplace_back("label");
    columns_.insert(columns_.end(), {"grade", "expected", "low", "high"});
    for (const std::string& name : classes) {
        columns_.push_back("p_" + name);
        escaped_classes_.push_back(escape_csv_cell(name));
    }
    for (std::size_t i = 1; has_at_least && i < classes.size(); ++i) {
        columns_.push_back("at_least_" + classes[i]);
    }
    if (!model.decisions.costs.empty()) columns_.emplace_back("decision");
    columns_.insert(columns_.end(), {"refer", "error"});
}

std::string PredictionTable::format_header() const {
    CsvWriter csv;
    for (const std::string& column : columns_) csv.write_text(column);
    return csv.end_row().release_buffer();
}

template <class RowWriter>
void PredictionTable::write_row(const InputRow& input, const PredictionResult& result,
                                const Tensor& probabilities, Index row, RowWriter& writer) const {
    writer.write_text(input.name);
    if (has_labels_) writer.write_text(input.label);
    if (!result) {
        for (std::size_t i = has_labels_ ? 4 : 3; i < columns_.size(); ++i) writer.write_text("");
        writer.write_text("unreadable");
        return writer.write_text(to_string(result.error()));
    }
    const Probabilities p = get_probability_row(probabilities, row);
    writer.write_class(result->grade);
    writer.write_number(static_cast<float>(result->expected_class));
    writer.write_class(result->interval.low);
    writer.write_class(result->interval.high);
    for (const float probability : p) writer.write_number(probability);
    for (Index threshold = 1; has_at_least_ && threshold < std::ssize(p); ++threshold) {
        writer.write_number(static_cast<float>(compute_probability_at_least(p, threshold)));
    }
    if (!model_.decisions.costs.empty()) writer.write_class(result->decision);
    writer.write_text(to_string(result->referral_reason));
    writer.write_text("");
}

std::string PredictionTable::format_rows(std::span<const InputRow> inputs,
                                         std::span<const PredictionResult> results,
                                         const Tensor& probabilities, int thread_count) const {
    constexpr Index block_rows = 512;
    const Index row_count = std::ssize(inputs);
    std::vector<std::string> blocks(ceil_div(row_count, block_rows));
    parallel_for(thread_count, std::ssize(blocks), [&](Index block, int) {
        CsvRowWriter writer{escaped_classes_};
        for (Index i = block * block_rows; i < std::min(row_count, (block + 1) * block_rows); ++i) {
            write_row(inputs[i], results[i], probabilities, i, writer);
            writer.csv.end_row();
        }
        blocks[block] = writer.csv.release_buffer();
    });
    std::size_t size = 0;
    for (const std::string& block : blocks) size += block.size();
    std::string text;
    text.reserve(size);
    for (const std::string& block : blocks) text += block;
    return text;
}

Json PredictionTable::serialize_row(const InputRow& input, const PredictionResult& result,
                                    const Tensor& probabilities, Index row) const {
    JsonRowWriter writer{columns_, model_.preprocessing.label_encoder.classes};
    write_row(input, result, probabilities, row, writer);
    return writer.row;
}

}  // namespace rung
