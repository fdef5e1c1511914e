// The output directory of a run. During training, only the checkpoint changes. The results are
// written to a staging subdirectory, committed by renaming it, and then moved into place; the next
// process to open the directory completes an interrupted move. A failed or killed run therefore
// never destroys an earlier one. metrics.json marks a finished run; report.html is written last.
#pragma once

#include "tools/evaluation/run_files.h"
#include "tools/training/checkpointer.h"
#include "tools/training/directory_lock.h"

namespace rung {

// runs/NAME, for the config file NAME.json.
std::filesystem::path get_default_run_directory(const std::filesystem::path& config);

// The data.image_folder of the model's run if that run read `table`; otherwise empty.
std::filesystem::path get_run_image_directory(const Model& model,
                                              const std::filesystem::path& table);

// The contents of metrics.json.
Json serialize_run_metrics(const TrainingResult& result, const Dataset& dataset);

// Returns the contents of report.html for a directory that contains a finished run.
using ReportRenderer = std::function<std::string(const std::filesystem::path& run_directory)>;

class RunDirectory {
public:
    // Creates and locks the directory. Throws RunDirectoryError now if a later write would fail.
    RunDirectory(std::filesystem::path path, ExistingRunPolicy policy,
                 ReportRenderer render_report);

    // Throws if an output file would overwrite the config file or a data file.
    void check_inputs_not_overwritten(const Config& config) const;

    // The metrics of a finished run that is being resumed. With the policy `resume`, a run with a
    // different config or dataset throws an error that names the difference.
    std::optional<Json> load_finished_metrics(const ResolvedConfig& config, const Dataset& dataset);

    // Replaces the checkpoint and any earlier run. `compared` is compared.json, or empty for none.
    void write_results(const TrainingResult& result, const Dataset& dataset,
                       Checkpointer& checkpointer, const std::string& compared = "");

private:
    bool has_file(const char* name) const;
    void acquire_lock();
    void check_no_existing_run() const;
    std::optional<Json> read_stored_metrics(const ResolvedConfig& config,
                                            const Dataset& dataset) const;
    void publish_committed_results() const;
    void write_report() const;

    std::filesystem::path path_;
    ExistingRunPolicy policy_;
    ReportRenderer render_report_;
    std::optional<DirectoryLock> lock_;
};

}  // namespace rung
