// rung score: computes metrics from a predictions file written by any tool.
#include "tools/cli/command.h"
#include "tools/cli/metrics_table.h"
#include "tools/compare/scoring.h"
#include "tools/evaluation/serialization.h"

namespace rung {
namespace {

class ScoreCommand : public Command {
    void declare_options(OptionParser& parser) override {
        parser.set_help("Compute metrics from a predictions table, written by rung or another tool",
                        {"rung score runs/abalone/predictions.csv",
                         "rung score theirs.csv --classes none,mild,severe --json"});
        parser.add_argument("PREDICTIONS", path_,
                            "A table with the columns label, grade and optionally p_CLASS");
        parser.add_option(
            "--classes", classes_,
            "Class names in ascending order; by default from the p_ columns or the values");
        parser.add_threads_option(thread_count_);
        parser.add_json_flag(is_json_);
    }

    int run_command() override {
        ScoringResult score;
        try {
            score = score_predictions(path_, classes_, thread_count_);
        } catch (const Error& error) {
            // A missing file has the same code as an invalid class list.
            std::error_code ignored;
            if (error.get_code() != ErrorCode::invalid_argument ||
                !std::filesystem::is_regular_file(path_, ignored))
                throw;
            throw append_hint(error, "--classes sets the class list.");
        }
        print_message(format_text("Classes: {}. Use --classes to override them.",
                                  score.label_encoder.to_string()));
        if (score.skipped_row_count > 0) {
            print_message(format_text("Skipped {} without a label or a grade.",
                                      format_count(score.skipped_row_count, "row")));
        }
        const Json metrics = serialize_metrics(score.metrics, score.label_encoder);
        is_json_ ? print_json(metrics)
                 : print_result(format_metrics_table({{"predictions", metrics}}));
        return 0;
    }

    std::string path_;
    std::vector<std::string> classes_;
};

}  // namespace

std::unique_ptr<Command> make_score_command() { return std::make_unique<ScoreCommand>(); }

}  // namespace rung
