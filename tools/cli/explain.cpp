// rung explain: traces one prediction (see explain_model.cpp), or with --head evaluates a head's
// probabilities, losses and gradients from its parameters.
#include <cmath>

#include "data/schema/label_encoder.h"
#include "models/head_evaluation.h"
#include "models/heads/head.h"
#include "tools/cli/explain_model.h"
#include "tools/config/json_text.h"

namespace rung {
namespace {

constexpr char model_example[] = "rung explain runs/abalone examples/abalone/abalone.csv --row 12";
constexpr char head_example[] =
    "rung explain --head normal --classes 8 --parameters 0.25,0.1 --label 5";

auto call_with_location(const char* location, const auto& function) {
    try {
        return function();
    } catch (const Error& error) {
        throw error.with_location(location);
    }
}

class ExplainCommand : public Command {
    void declare_options(OptionParser& parser) override {
        parser.set_help(
            "Trace one prediction, or evaluate a head from its parameters",
            {model_example, "rung explain runs/knee scan.png --label 3 --out heat.png",
             head_example,
             "rung explain --head cumulative --classes 4 --parameters=-0.5,-1,-0.8,2 --label 1"});
        request_.prediction.declare_options(parser, Presence::optional);
        parser.add_argument("INPUT", request_.input,
                            "An image, a directory, a table or an .npz file", Presence::optional);
        parser.add_option("--row", request_.row, 1, INT32_MAX,
                          "The 1-based index of the sample in INPUT");
        parser.add_option("--label", "CLASS", request_.label,
                          "The true class name; with --head, its 0-based index");
        parser.add_option(
            "--out", "FILE", request_.output_path,
            "Path of the saliency map; by default the image's name with -heat-map.png");
        parser.add_option("--stage", request_.stage, 0, get_max_stage_count() - 1,
                          "The backbone stage of the saliency map; 0 is the stem");
        parser.add_option("--head", "NAME", head_, "A head, in the syntax of model.head");
        parser.add_option("--classes", class_count_, 2, max_classes, "Number of classes");
        parser.add_option("--parameters", parameter_strings_,
                          "mu,sigma for a location-scale head; p,tau for binomial; rate,tau for "
                          "poisson; for others, see docs/methods.md");
        parser.add_json_flag(request_.json);
    }

    int run_command() override {
        const bool has_model = request_.prediction.has_model();
        const bool has_head = !head_.empty() || class_count_ > 0 || !parameter_strings_.empty();
        if (has_model == has_head || has_model == request_.input.empty()) {
            throw make_argument_error("expected either MODEL and INPUT, or --head; got {}",
                                      has_model && has_head    ? "both"
                                      : has_model              ? "MODEL without INPUT"
                                      : request_.input.empty() ? "neither"
                                                               : "INPUT without MODEL")
                .with_hint("Examples:\n  {}\n  {}", model_example, head_example);
        }
        has_model ? explain_prediction(request_) : explain_head();
        return 0;
    }

    void parse_label() {
        const double label = parse_number(request_.label).value_or(-1);
        if (head_.empty() || class_count_ == 0 || parameter_strings_.empty() || label < 0 ||
            label > INT32_MAX || label != std::floor(label)) {
            throw make_argument_error(
                "expected --head, --classes, --parameters and an integer --label >= 0, got {}, {}, "
                "{} and {}",
                quote_text(head_), class_count_,
                format_count(std::ssize(parameter_strings_), "parameter"),
                quote_text(request_.label))
                .with_hint("Example: {}", head_example);
        }
        label_ = static_cast<int>(label);
        if (label_ < class_count_) return;
        throw make_argument_error("--label must be in [0, {}], got {}", class_count_ - 1, label_);
    }

    void explain_head() {
        parse_label();
        const ComponentConfig head = call_with_location("--head", [&] {
            return deserialize_component(parse_json_or_string(head_), get_head_schemas());
        });
        const HeadEvaluation evaluation = call_with_location("--parameters", [&] {
            return evaluate_head(head, class_count_, parse_parameters(), label_);
        });
        if (!request_.json)
            return print_result(format_distribution(evaluation) + '\n' + format_losses(evaluation));
        print_json({{"head", head.name},
                    {"classes", class_count_},
                    {"parameters", parse_parameters()},
                    {"label", label_},
                    {"log_probabilities", evaluation.log_probabilities},
                    {"ot", evaluation.ot},
                    {"nll", evaluation.nll},
                    {"d_ot", evaluation.ot_gradient},
                    {"d_nll", evaluation.nll_gradient}});
    }

    std::vector<double> parse_parameters() const {
        std::vector<double> numbers;
        for (const std::string& text : parameter_strings_) {
            const std::optional<double> number = parse_number(text);
            if (!number)
                throw make_argument_error("--parameters must be comma-separated numbers, got {}",
                                          quote_text(text));
            numbers.push_back(*number);
        }
        return numbers;
    }

    std::string format_distribution(const HeadEvaluation& evaluation) const {
        constexpr int bar_width = 40;
        TextRows rows = {{"class", "cost", "log p", "p"}};
        for (int i = 0; i < class_count_; ++i) {
            const double log_p = evaluation.log_probabilities[i];
            rows.push_back({format_text("{}{}", i, i == label_ ? " (true)" : ""),
                            std::to_string(std::abs(i - label_)), format_text("{:.4f}", log_p),
                            format_text("{:.4f}", std::exp(log_p)),
                            format_bar(std::exp(log_p), bar_width)});
        }
        return format_table(rows);
    }

    std::string format_losses(const HeadEvaluation& evaluation) const {
        TextRows rows = {{"", "transport, sum of p x cost", "cross-entropy, -log p"}};
        const auto add_row = [&](const std::string& name, double ot, double nll) {
            rows.push_back({name, format_text("{:.5g}", ot), format_text("{:.5g}", nll)});
        };
        add_row("loss", evaluation.ot, evaluation.nll);
        for (std::size_t i = 0; i < parameter_strings_.size(); ++i) {
            add_row(format_text("gradient for parameter {}", i + 1), evaluation.ot_gradient[i],
                    evaluation.nll_gradient[i]);
        }
        return format_table(rows);
    }

    ExplainRequest request_;
    std::string head_;
    int class_count_ = 0;
    std::vector<std::string> parameter_strings_;
    int label_ = -1;
};

}  // namespace

std::unique_ptr<Command> make_explain_command() { return std::make_unique<ExplainCommand>(); }

}  // namespace rung
