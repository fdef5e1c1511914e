// The options of the commands that run a saved model.
#pragma once

#include "tools/api/api.h"
#include "tools/cli/command.h"

namespace rung {

class PredictionOptions {
public:
    // Declares MODEL as the first argument.
    void declare_options(OptionParser& parser, Presence presence = Presence::required) {
        parser.add_model_argument(model_path_, presence);
        parser.add_option("--images", "DIR", image_directory_,
                          "The base directory of a table's image names");
        parser.add_option("--coverage", coverage_, min_coverage, max_coverage,
                          "Target coverage of the intervals; by default the model's");
        parser.add_flag("--per-class", per_class_, "Apply the target coverage to each true class");
        parser.add_option("--costs", "TABLE", costs_, "Replaces the model's decisions.costs");
        parser.add_device_options(device_);
        parser.add_threads_option(thread_count_);
    }

    bool has_model() const { return !model_path_.empty(); }

    // Applies --coverage, --per-class and --costs to the loaded model.
    Model load_model_with_overrides() const {
        Model model = load_model(model_path_);
        DecisionOverrides overrides{.per_class = per_class_};
        if (coverage_ > 0) overrides.coverage = coverage_;
        try {
            if (!costs_.empty()) overrides.costs = Json::parse(costs_).get<ClassMatrix>();
        } catch (const Json::exception&) {
            throw make_argument_error(
                "--costs must be a JSON matrix such as '[[0,1],[5,0]]', got {}",
                quote_text(costs_));
        }
        if (overrides.costs)
            check_class_matrix(*overrides.costs, "--costs", model.architecture.classes);
        apply_decision_overrides(overrides, model);
        return model;
    }

    InferenceOptions get_inference_options() const {
        return {device_, thread_count_, image_directory_};
    }

private:
    std::string model_path_;
    std::string image_directory_;
    DeviceOptions device_ = InferenceOptions().device;
    int thread_count_ = 1;
    double coverage_ = 0;  // 0 keeps the model's coverage
    bool per_class_ = false;
    std::string costs_;
};

}  // namespace rung
