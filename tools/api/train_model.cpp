#include "engine/core/error.h"
#include "engine/distributed/process_group.h"
#include "tools/api/api.h"
#include "tools/config/resolved_config.h"
#include "tools/report/run_report.h"
#include "tools/training/run_directory.h"

namespace rung {
namespace {

void check_data_path_exists(const Config& config) {
    std::error_code error;
    if (std::filesystem::exists(config.data.path, error) || error) return;
    throw make_config_error("data.path {} does not exist", config.data.path.string())
        .with_location(config.file.string())
        .with_hint(config.about.empty() ? "" : "The config's description: " + config.about);
}

}  // namespace

RunResult train_model(const Config& config, const DataSource& source, const RunOptions& options,
                      TrainingCallback& callback, CancellationToken& cancellation) {
    const auto* path = std::get_if<std::filesystem::path>(&source);
    Config run_config = config;
    if (!path) run_config.data.path.clear();
    if (path && !path->empty()) run_config.data.path = *path;
    const ExecutionContext& execution = options.execution;
    ProcessGroup* const process_group = execution.process_group;
    const auto on_message = [&](const std::string& message) { callback.on_message(message); };

    std::optional<RunDirectory> directory;  // on rank 0 only
    if (process_group == nullptr || process_group->get_rank() == 0) {
        directory.emplace(options.output_directory, options.existing_run_policy,
                          [](const auto& run_path) { return render_run_report(run_path); });
        directory->check_inputs_not_overwritten(run_config);
    }
    // Reports an unavailable device before any image is decoded.
    make_backend(config.train, execution);

    if (path) check_data_path_exists(run_config);
    const Dataset dataset =
        make_dataset(load_samples(run_config.data, source, execution.thread_count),
                     config.get_split_options(), execution.thread_count);
    for (const std::string& message : dataset.diagnostics) on_message(message);
    const ResolvedConfig resolved = resolve_config(run_config, dataset.schema);

    const std::optional<Json> stored_metrics =
        directory ? directory->load_finished_metrics(resolved, dataset) : std::nullopt;
    bool is_completed = stored_metrics.has_value();
    if (process_group) process_group->broadcast(&is_completed, sizeof is_completed);
    if (is_completed) return {stored_metrics.value_or(Json()), dataset.split_description};

    const Stopwatch stopwatch;
    Checkpointer checkpointer({options.output_directory / checkpoint_file_name,
                               options.existing_run_policy, &cancellation, on_message});
    const TrainingResult result =
        run_training(resolved, dataset, execution, callback, checkpointer);
    try {
        if (directory) directory->write_results(result, dataset, checkpointer);
    } catch (const Error& error) {
        throw ResultWriteError(error.with_code(ErrorCode::io).get_diagnostic());
    }
    return {serialize_run_metrics(result, dataset), dataset.split_description,
            result.selected_epochs, stopwatch.get_elapsed_seconds()};
}

}  // namespace rung
