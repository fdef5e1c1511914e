// rung report: regenerates a run's report, optionally with private fields.
#include <algorithm>

#include "engine/core/files.h"
#include "tools/cli/command.h"
#include "tools/config/config.h"
#include "tools/evaluation/run_files.h"
#include "tools/report/run_report.h"

namespace rung {
namespace {

namespace fs = std::filesystem;

class ReportCommand : public Command {
    void declare_options(OptionParser& parser) override {
        parser.set_help(
            "Regenerate a run's HTML report, optionally with sample names or thumbnails",
            {"rung report runs/knee --show thumbnails",
             "rung report runs/knee --show names,groups,thumbnails --out review.html"});
        parser.add_argument("RUN", run_path_, "A run directory");
        parser.add_option("--show", private_fields_,
                          "Fields to show for the largest errors: names, groups, thumbnails");
        parser.add_option(
            "--out", "FILE", output_path_,
            "By default report.html in the run directory, or report-private.html with --show");
        parser.add_threads_option(thread_count_);
    }

    int run_command() override {
        fs::path directory = run_path_;
        if (directory.filename() == model_file_name) directory = directory.parent_path();
        const std::string page =
            render_run_report(directory, parse_privacy_options(), thread_count_);
        if (output_path_.empty())
            output_path_ =
                directory / (private_fields_.empty() ? report_file_name : private_report_file_name);

        const DataOptions data = read_stored_config(directory / config_file_name).data;
        std::vector<fs::path> inputs = {data.path, data.validation_path, data.test_path};
        for (const char* name : run_file_names) inputs.push_back(directory / name);
        check_output_path(output_path_, ".html", inputs);
        write_file(output_path_, page);
        print_message("Wrote " + output_path_);
        return 0;
    }

    PrivacyOptions parse_privacy_options() const {
        for (const std::string& field : private_fields_) {
            if (field == "names" || field == "groups" || field == "thumbnails") continue;
            throw make_argument_error("--show must be names, groups or thumbnails, got {}",
                                      quote_text(field));
        }
        const auto is_shown = [&](const char* field) {
            return std::ranges::contains(private_fields_, field);
        };
        return {is_shown("names"), is_shown("groups"), is_shown("thumbnails")};
    }

    std::string run_path_;
    std::vector<std::string> private_fields_;
    std::string output_path_;
};

}  // namespace

std::unique_ptr<Command> make_report_command() { return std::make_unique<ReportCommand>(); }

}  // namespace rung
