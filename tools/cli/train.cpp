// rung train: trains a config, and writes a run directory.
#include "tools/api/api.h"
#include "tools/cli/command.h"
#include "tools/cli/metrics_table.h"
#include "tools/cli/signal_handlers.h"
#include "tools/config/strings.h"
#include "tools/training/run_directory.h"
#include "tools/training/stopwatch.h"

namespace rung {
namespace {

// Examples: 0.4 s, 12 s, 3 min 05 s, 2 h 10 min.
std::string format_duration(double seconds) {
    const long rounded = std::lround(seconds);
    if (rounded < 10) return format_text("{:.1f} s", seconds);
    if (rounded < 60) return format_text("{} s", rounded);
    if (rounded < 3600) return format_text("{} min {:02} s", rounded / 60, rounded % 60);
    return format_text("{} h {:02} min", rounded / 3600, rounded / 60 % 60);
}

// Prints a bar with throughput and remaining time on a terminal, and plain lines otherwise.
class ProgressBar : public TrainingCallback {
    void on_message(const std::string& message) override { print_message(message); }

    void on_member_begin(const ResolvedConfig& config, Index training_samples) override {
        epochs_ = config.train.epochs;
        samples_per_epoch_ = training_samples;
        samples_done_ = samples_skipped_ = 0;
        print_message(format_text("Training {} with the {} head on {} samples ({}, {}).",
                                  config.model.backbone.name, config.model.head.name,
                                  training_samples, config.train.device, config.train.precision));
        since_start_ = since_shown_ = {};
    }

    void on_resume(Index samples) override {
        samples_done_ = samples_skipped_ = samples;
        since_start_ = {};
    }

    void on_step_end(Index samples, double loss) override {
        constexpr Index width = 20;
        const Index total = epochs_ * samples_per_epoch_;
        samples_done_ = std::min(samples_done_ + samples, total);
        if (since_shown_.get_elapsed_seconds() < (on_terminal_ ? 0.1 : 60)) return;
        since_shown_ = {};
        const std::string text =
            format_text("epoch {}/{}  loss {:.3f}  {}", ceil_div(samples_done_, samples_per_epoch_),
                        epochs_, loss, format_throughput());
        if (!on_terminal_)
            return print_message(format_text("{}%  {}", 100 * samples_done_ / total, text));
        print_status(format_text("[{:<{}}] {}", std::string(width * samples_done_ / total, '='),
                                 width, text));
    }

    void on_epoch_end(const EpochRecord& record) override {
        const std::string line = format_text(
            "epoch {:>{}}/{}  loss {:.4f}  validation MAE {}  QWK {}", record.epoch,
            std::to_string(epochs_).size(), epochs_, record.loss,
            format_metric(record.validation["mae"]), format_metric(record.validation["qwk"]));
        if (on_terminal_) return print_message(line);
        print_message(line + "  " + format_throughput());
        since_shown_ = {};
    }

    std::string format_throughput() const {
        if (samples_done_ == samples_skipped_) return "";
        const double speed = static_cast<double>(samples_done_ - samples_skipped_) /
                             since_start_.get_elapsed_seconds();
        const auto remaining_samples =
            static_cast<double>(epochs_ * samples_per_epoch_ - samples_done_);
        return format_text("{:.{}f} samples/s  {} left", speed, speed < 100 ? 1 : 0,
                           format_duration(remaining_samples / speed));
    }

    Index epochs_ = 0;
    Index samples_per_epoch_ = 0;
    Index samples_done_ = 0;
    Index samples_skipped_ = 0;
    const bool on_terminal_ = has_terminal();
    Stopwatch since_start_;
    Stopwatch since_shown_;
};

class TrainCommand : public Command {
    void declare_options(OptionParser& parser) override {
        parser.set_help(
            "Train, calibrate and test a model",
            {"rung train examples/abalone.json",
             "rung train job.json train.epochs=5 model.head=softmax --out runs/quick",
             "rung train job.json train.device=cuda", "mpirun -n 4 rung train job.json"});
        parser.add_config_arguments(config_path_, overrides_);
        parser.add_option("--out", "DIR", output_directory_,
                          "The run directory; by default runs/CONFIG_NAME");
        parser.add_flag("--resume", resume_,
                        "Resume from the checkpoint, if any, or print a completed run's metrics");
        parser.add_flag("--overwrite", overwrite_, "Replace the run in the run directory");
        parser.add_threads_option(thread_count_);
        parser.add_json_flag(is_json_);
    }

    bool is_distributed() const override { return true; }

    int run_command() override {
        // Until the first checkpoint, the directory contains only the run that is being replaced.
        CancellationToken& cancellation =
            install_signal_handlers([overwrite = overwrite_](bool has_checkpoint) {
                return overwrite && !has_checkpoint ? "--overwrite" : "--resume";
            });
        const Config config = read_config(config_path_, overrides_);
        if (resume_ && overwrite_)
            throw make_argument_error("expected either --resume or --overwrite, got both");
        if (output_directory_.empty()) output_directory_ = get_default_run_directory(config_path_);
        RunOptions options{.output_directory = output_directory_,
                           .execution = {thread_count_, get_process_group()}};
        if (resume_) options.existing_run_policy = ExistingRunPolicy::resume;
        if (overwrite_) options.existing_run_policy = ExistingRunPolicy::overwrite;
        try {
            ProgressBar progress_bar;
            const RunResult result =
                train_model(config, config.data.path, options, progress_bar, cancellation);
            if (is_first_rank()) print_run_result(result, config);
        } catch (const ResultWriteError& error) {
            throw append_hint(error, format_resume_command());
        }
        return 0;
    }

    void print_run_result(const RunResult& result, const Config& config) const {
        std::vector<std::string> epochs;
        for (const Index epoch : result.selected_epochs) epochs.push_back(std::to_string(epoch));
        const bool uses_swa = config.train.weight_selection == WeightSelection::average;
        print_message(
            epochs.empty()
                ? format_text("The run in {} is already completed.", output_directory_)
                : format_text("Trained in {}, selected {}epoch {}, and saved the run in {}",
                              format_duration(result.training_seconds),
                              uses_swa ? "the SWA weights up to " : "", join_strings(epochs, ", "),
                              output_directory_));
        is_json_ ? print_json(result.metrics)
                 : print_result(format_metrics_table(result.metrics) + result.split_description);
        const Json& validation = result.metrics.at("validation");
        print_coverage_warning(validation);
        if (!validation.value("one_peak_suits", true))
            print_message(format_unimodality_warning(validation));
    }

    std::string format_unimodality_warning(const Json& validation) const {
        // A path with a leading dash would be parsed as an option.
        std::string arguments = quote_shell_argument(
            config_path_.starts_with('-') ? "./" + config_path_ : config_path_);
        for (const std::string& argument : overrides_)
            arguments += ' ' + quote_shell_argument(argument);
        return format_text(
            "A unimodal head may not fit this data: on the validation split, the predicted and "
            "observed frequencies of the starred grades differ beyond sampling error.\n{}Selecting "
            "too early an epoch can also cause this. To try heads that allow multimodal "
            "distributions:\n  rung compare {} --methods config,cumulative,softmax --split "
            "validation",
            format_class_frequency_table(validation), arguments);
    }

    std::string config_path_;
    std::vector<std::string> overrides_;
    std::string output_directory_;
    bool resume_ = false;
    bool overwrite_ = false;
};

}  // namespace

std::unique_ptr<Command> make_train_command() { return std::make_unique<TrainCommand>(); }

}  // namespace rung
