// Reads the inputs of a report. By default these are only the files of the run directory, so a
// report can be regenerated later, and always agrees with metrics.json and predictions.csv.
#pragma once

#include <filesystem>
#include <map>
#include <nlohmann/json.hpp>

#include "models/metrics/decoding.h"
#include "tools/inference/component_json.h"

namespace rung {

// One row of predictions.csv.
struct PredictionRecord {
    std::string name;
    std::int32_t label = 0;
    std::int32_t grade = 0;
    ClassInterval interval;
    std::string referral_reason;
    std::vector<float> probabilities;

    int get_absolute_error() const { return std::abs(grade - label); }
    bool is_label_in_interval() const { return interval.low <= label && label <= interval.high; }
};

struct RunRecord {
    std::filesystem::path directory;
    Json config;
    Json metrics;
    std::string evaluated_split;  // "test", or "validation" for a run without a test split
    std::vector<std::string> classes;
    std::map<std::string, std::vector<double>> history;  // by column; NaN for an empty cell
    std::vector<PredictionRecord> predictions;

    const Json& get_split_metrics() const { return metrics.at(evaluated_split); }
};

RunRecord read_run_record(const std::filesystem::path& directory);

// What a run directory does not store about a test sample, reloaded from the dataset.
struct SampleDetails {
    std::string group;
    std::string thumbnail;  // a Base64-encoded PNG; empty for a table row
};

// `indices` are zero-based rows of predictions.csv. Samples are matched by input hash, so a
// modified sample is an invalid_data error, and is never shown in place of the original.
std::vector<SampleDetails> load_sample_details(const std::filesystem::path& directory,
                                               const std::vector<Index>& indices, int threads);

}  // namespace rung
