// rung evaluate: computes a saved model's metrics on labelled data.
#include "tools/cli/metrics_table.h"
#include "tools/cli/prediction_options.h"
#include "tools/evaluation/serialization.h"

namespace rung {
namespace {

class EvaluateCommand : public Command {
    void declare_options(OptionParser& parser) override {
        parser.set_help(
            "Evaluate a model on labelled data, excluding training and validation samples",
            {"rung evaluate runs/abalone examples/abalone/abalone.csv",
             "rung evaluate runs/knee knee/labels.csv --split validation --json"});
        prediction_.declare_options(parser);
        parser.add_argument("DATA", data_path_, "A labelled table, image directory or .npz file");
        parser.add_option("--split", "NAME", split_,
                          "Evaluate train, validation, test or all instead");
        parser.add_json_flag(is_json_);
    }

    int run_command() override {
        const Model model = prediction_.load_model_with_overrides();
        const EvaluationOptions options{prediction_.get_inference_options(), split_};
        EvaluationResult result;
        try {
            result = evaluate_model(model, data_path_, options);
        } catch (const SplitSelectionError& error) {
            throw append_hint(error, "--split all evaluates every sample.");
        }
        for (const std::string& message : result.messages) print_message(message);
        const Json metrics = serialize_metrics(result.metrics, model);
        print_coverage_warning(metrics);
        const std::string title = split_.empty() ? "held out" : split_;
        is_json_ ? print_json(metrics) : print_result(format_metrics_table({{title, metrics}}));
        return 0;
    }

    PredictionOptions prediction_;
    std::string data_path_;
    std::string split_;
};

}  // namespace

std::unique_ptr<Command> make_evaluate_command() { return std::make_unique<EvaluateCommand>(); }

}  // namespace rung
