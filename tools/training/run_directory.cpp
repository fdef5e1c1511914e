#include "tools/training/run_directory.h"

#include <nlohmann/json.hpp>

#include "engine/core/atomic_file_writer.h"
#include "engine/core/error.h"
#include "engine/core/files.h"
#include "tools/config/json_text.h"
#include "tools/evaluation/csv_writer.h"
#include "tools/evaluation/serialization.h"

namespace rung {
namespace {

namespace fs = std::filesystem;
using enum ExistingRunPolicy;

// These entries are deleted without confirmation, so their names must not collide with user files.
constexpr char staging_name[] = "results.rung.partial";
constexpr char committed_name[] = "results.rung.new";

// Removes the staging directory and the NAME.PID.partial files of killed processes.
void remove_partial_files(const fs::path& directory) {
    for (const fs::directory_entry& entry : fs::directory_iterator(directory)) {
        const fs::path name = entry.path().stem().stem();
        if (entry.path().extension() != partial_extension) continue;
        if (name == checkpoint_file_name || name == report_file_name) fs::remove(entry);
    }
    fs::remove_all(directory / staging_name);
}

std::string format_history_csv(const TrainingResult& result) {
    const bool is_ensemble = result.model.member_count > 1;
    CsvWriter csv;
    if (is_ensemble) csv.write_text("member");
    csv.write_text("epoch").write_text("learning_rate").write_text("train_loss");
    for (const char* suffix : {"", "_mode", "_expectation"}) {
        for (const char* name : history_metric_names)
            csv.write_text(format_text("validation_{}{}", name, suffix));
    }
    csv.write_text("seconds").end_row();
    for (const EpochRecord& record : result.history) {
        if (is_ensemble) csv.write_number(record.member_index);
        csv.write_number(record.epoch).write_number(record.learning_rate).write_number(record.loss);
        for (const Metrics* metrics : record.get_metric_sets()) {
            for (auto name : history_metric_names) csv.write_number((*metrics)[name].value_or(NAN));
        }
        csv.write_number(static_cast<float>(record.seconds)).end_row();
    }
    return csv.release_buffer();
}

std::string format_predictions_csv(const TrainingResult& result, const Dataset& dataset) {
    const std::vector<std::string>& classes = dataset.get_label_encoder().classes;
    std::vector<InputRow> inputs;
    for (const std::int32_t row : result.test.rows) {
        inputs.push_back({dataset.get_sample_name(row), classes[dataset.labels[row]]});
    }
    const std::vector<PredictionResult> rows(std::from_range, result.test.predictions);
    const PredictionTable table(result.model, true);
    return table.format_header() + table.format_rows(inputs, rows, result.test.probabilities, 1);
}

}  // namespace

fs::path get_default_run_directory(const fs::path& config) { return "runs" / config.stem(); }

fs::path get_run_image_directory(const Model& model, const fs::path& table) {
    const fs::path directory = model.source.parent_path();
    const fs::path config_path = directory / config_file_name;
    const bool is_run = fs::exists(config_path) && fs::exists(directory / split_file_name);
    if (!model.preprocessing.find_image_transform() || !is_run) return {};
    const DataOptions data = read_stored_config(config_path).data;
    for (const fs::path& path : {data.path, data.validation_path, data.test_path}) {
        if (std::error_code error; fs::equivalent(path, table, error)) return data.image_directory;
    }
    return {};
}

Json serialize_run_metrics(const TrainingResult& result, const Dataset& dataset) {
    const auto serialize_split = [&](const SplitResult& split) {
        if (split.rows.empty()) return Json();
        Json json = serialize_metrics(split.metrics, result.model);
        json["kept_apart"] = dataset.split_description;
        return json;
    };
    const SplitResult& validation = result.validation;
    Json json = {{"validation", serialize_split(validation)},
                 {"test", serialize_split(result.test)}};
    if (!validation.rows.empty() && is_always_unimodal(result.model.architecture)) {
        json["validation"]["one_peak_suits"] = std::ranges::none_of(
            validation.metrics.per_class, &ClassMetrics::has_fraction_mismatch);
    }
    return json;
}

RunDirectory::RunDirectory(fs::path path, ExistingRunPolicy policy, ReportRenderer render_report)
    : path_(std::move(path)), policy_(policy), render_report_(std::move(render_report)) {
    // Reading a complete run needs no lock, so its directory may be read-only.
    const bool is_complete = has_file(metrics_file_name) && has_file(model_file_name) &&
                             has_file(report_file_name) && !has_file(checkpoint_file_name) &&
                             !has_file(committed_name);
    if (policy_ != resume || !is_complete) acquire_lock();
    if (policy_ == overwrite || policy_ == update) return;
    // Without a config or a checkpoint, the files were not written by a run.
    const bool is_run = has_file(config_file_name) || has_file(checkpoint_file_name);
    if (policy_ == fail || !is_run) check_no_existing_run();
}

bool RunDirectory::has_file(const char* name) const {
    std::error_code ignored;
    return fs::exists(path_ / name, ignored);
}

void RunDirectory::acquire_lock() {
    if (lock_) return;
    lock_.emplace(path_);
    sync_directory(path_ / "..");
    remove_partial_files(path_);
    if (has_file(committed_name)) publish_committed_results();
}

void RunDirectory::check_no_existing_run() const {
    std::vector<const char*> names = {checkpoint_file_name};
    names.append_range(run_file_names);
    names.insert(names.end(), {report_file_name, private_report_file_name});
    for (const char* name : names) {
        if (!has_file(name)) continue;
        const bool is_resumable = policy_ == fail;
        const auto contents =
            name == names[0] ? "an unfinished run" : format_text("a run's {}", name);
        throw RunDirectoryError(path_.string() + " already contains " + contents,
                                is_resumable ? "Resume or overwrite it" : "Overwrite it",
                                /*is_overwritable=*/true, is_resumable);
    }
}

void RunDirectory::check_inputs_not_overwritten(const Config& config) const {
    std::vector inputs = {config.data.path, config.data.validation_path, config.data.test_path};
    // A run may be repeated from its own config.json.
    if (!has_file(split_file_name)) inputs.push_back(config.file);
    for (const fs::path& input : inputs) {
        for (const char* name : run_file_names) {
            if (std::error_code ignored; !fs::equivalent(input, path_ / name, ignored)) continue;
            throw RunDirectoryError(
                format_text("{} is an input, and the run's {} would overwrite it", input.string(),
                            name),
                "Move the input");
        }
    }
}

std::optional<Json> RunDirectory::load_finished_metrics(const ResolvedConfig& config,
                                                        const Dataset& dataset) {
    std::optional<Json> metrics = read_stored_metrics(config, dataset);
    // If the constructor took no lock, another process may have started a run since then.
    if (!metrics) acquire_lock();
    return metrics;
}

std::optional<Json> RunDirectory::read_stored_metrics(const ResolvedConfig& config,
                                                      const Dataset& dataset) const {
    if (policy_ != resume && policy_ != update) return std::nullopt;
    // A checkpoint is newer than any results in the same directory.
    if (has_file(checkpoint_file_name) || !has_file(config_file_name)) return std::nullopt;
    const bool is_finished = has_file(metrics_file_name) && has_file(model_file_name);
    std::optional<std::string> difference = find_first_difference(
        reset_runtime_only_keys(to_config(config)),
        reset_runtime_only_keys(read_stored_config(path_ / config_file_name)));
    if (!difference && is_finished &&
        read_file(path_ / split_file_name) != format_split_csv(dataset)) {
        difference = describe_data_path(config.data) + " has changed";
    }
    if (difference && policy_ == resume) throw make_resume_error(path_, *difference);
    if (difference || !is_finished) return std::nullopt;
    if (!has_file(report_file_name)) write_report();
    return read_json(path_ / metrics_file_name);
}

void RunDirectory::write_results(const TrainingResult& result, const Dataset& dataset,
                                 Checkpointer& checkpointer, const std::string& compared) {
    acquire_lock();
    const fs::path staging = path_ / staging_name;
    try {
        make_directory(staging);
        write_file(staging / config_file_name,
                   format_json_file(serialize_config(to_config(result.config))));
        save_model(staging / model_file_name, result.model);
        write_file(staging / split_file_name, format_split_csv(dataset));
        write_file(staging / history_file_name, format_history_csv(result));
        write_file(staging / predictions_file_name, format_predictions_csv(result, dataset));
        write_file(staging / metrics_file_name,
                   format_json_file(serialize_run_metrics(result, dataset)));
        if (!compared.empty()) write_file(staging / compared_file_name, compared);
        move_file(staging, path_ / committed_name);
    } catch (...) {
        std::error_code ignored;
        fs::remove_all(staging, ignored);
        checkpointer.save_final_checkpoint();
        throw;
    }
    publish_committed_results();
    checkpointer.remove_fallback_checkpoint();
    write_report();
}

// Idempotent: it can be interrupted at any point and called again.
void RunDirectory::publish_committed_results() const {
    const fs::path committed = path_ / committed_name;
    sync_directory(path_);
    // Marks the old run as unfinished before its first file, the config, is replaced.
    if (fs::exists(committed / config_file_name)) {
        for (const char* name :
             {metrics_file_name, compared_file_name, report_file_name, private_report_file_name}) {
            fs::remove(path_ / name);
        }
    }
    for (const char* name : {config_file_name, model_file_name, split_file_name, history_file_name,
                             predictions_file_name, compared_file_name, metrics_file_name}) {
        if (fs::exists(committed / name)) move_file(committed / name, path_ / name);
    }
    fs::remove(path_ / checkpoint_file_name);
    sync_directory(path_);
    fs::remove_all(committed);
}

void RunDirectory::write_report() const {
    write_file(path_ / report_file_name, render_report_(path_));
}

}  // namespace rung
