#include "tools/cli/explain_model.h"

#include <cmath>

#include "engine/core/files.h"
#include "tools/config/strings.h"
#include "tools/explain/column_effects.h"
#include "tools/explain/prediction_trace.h"
#include "tools/explain/saliency_map.h"
#include "tools/report/image_rendering.h"

namespace rung {
namespace {

constexpr Index max_line_count = 20;

struct Sample {
    InputRow row;
    PreparedInputs inputs;  // one row
};

Sample read_sample(const ExplainRequest& request, const Model& model) {
    const InferenceOptions options = request.prediction.get_inference_options();
    InputReader reader = open_inputs(model, {request.input}, options, /*require_labels=*/false);
    const std::string source_name = escape_control_characters(request.input);
    Index read_count = 0;
    while (read_count < request.row) {
        std::optional<InputChunk> chunk =
            reader.read_chunk(std::min(get_chunk_row_count(model), request.row - read_count));
        if (!chunk) break;
        read_count += std::ssize(chunk->rows);
        if (read_count < request.row) continue;

        const Index last = std::ssize(chunk->rows) - 1;
        Sample sample{chunk->rows[last], {chunk->inputs.values.slice_rows(last, 1)}};
        if (!chunk->inputs.gains.empty()) sample.inputs.gains = {chunk->inputs.gains[last]};
        if (const auto error = chunk->errors.find(last); error != chunk->errors.end()) {
            throw Error(error->second)
                .with_location(source_name + ", input " + quote_text(sample.row.name));
        }
        if (request.row == 1 && reader.read_chunk(1)) {
            print_message("Explaining the first of several inputs. Use --row to select another.");
        }
        return sample;
    }
    throw make_argument_error("--row is {} (1-based), but {} has {}", request.row, source_name,
                              format_count(read_count, "input"));
}

// Builds the explanation as text and as JSON.
class Explanation {
public:
    explicit Explanation(const ExplainRequest& request)
        : request_(request),
          model_(request.prediction.load_model_with_overrides()),
          session_(model_, request.prediction.get_inference_options()),
          sample_(read_sample(request, model_)),
          true_class_(find_true_class()),
          trace_(trace_prediction(model_, session_.predictor, sample_.inputs, 0)) {}

    void print_explanation() && {
        json_ = {{"input", sample_.row.name}, {"head", model_.architecture.head.name}};
        text_ = format_text("Input {}\n", quote_text(sample_.row.name));
        explain_parameters();
        explain_probabilities();
        explain_grade();
        explain_interval();
        explain_referral();
        if (true_class_ >= 0) explain_losses();
        model_.preprocessing.find_image_transform() ? explain_saliency_map()
                                                    : explain_column_effects();
        request_.json ? print_json(json_) : print_result(text_);
    }

private:
    std::string quote_class_name(Index i) const { return quote_text(classes_[i]); }

    // Returns -1 if the true class is unknown.
    Index find_true_class() const {
        if (request_.label.empty()) return sample_.row.class_index;
        if (const auto index = LabelEncoder{classes_}.find_class_index(request_.label))
            return *index;
        throw make_argument_error("--label must be one of {}, got {}", quote_list(classes_),
                                  quote_text(request_.label));
    }

    void add_step(const std::string& heading) {
        text_ += format_text("\n{}. {}\n", ++step_count_, heading);
    }

    std::string format_parameters(const std::vector<double>& numbers) const {
        if (!trace_.bin_edges.empty())
            return format_text("mu = {:.4f}, sigma = {:.4f}", numbers[0], numbers[1]);
        std::string text;
        for (Index i = 0; i < std::min(max_line_count, std::ssize(numbers)); ++i)
            text += format_text("{}{:.4g}", i > 0 ? ", " : "", numbers[i]);
        return std::ssize(numbers) > max_line_count ? text + ", ..." : text;
    }

    void explain_parameters() {
        json_["parameters"] = trace_.parameters;
        json_["calibrated"] = trace_.calibrated_parameters;
        add_step(format_text("The {} backbone produces the parameters of the {} head{}:",
                             model_.architecture.backbone.name, model_.architecture.head.name,
                             format_averaging()));
        text_ += format_text("   {}\n", format_parameters(trace_.parameters));
        add_step("After calibration, which was fitted on the validation split:");
        text_ += format_text("   {}\n", format_parameters(trace_.calibrated_parameters));
    }

    std::string format_averaging() const {
        std::vector<std::string> sources;
        if (model_.member_count > 1) sources.push_back(format_count(model_.member_count, "member"));
        if (model_.flips != FlipTta::none) sources.emplace_back("flipped views");
        return sources.empty() ? "" : ", averaged over " + join_strings(sources, " and ");
    }

    // With many classes, lists only the true class and those with non-negligible probability.
    bool is_class_listed(Index i) const {
        const std::vector<float>& p = trace_.probabilities;
        return std::ssize(p) <= max_line_count || i == true_class_ ||
               p[i] >= 0.02 * p[decode_grade(p)];
    }

    void explain_probabilities() {
        const std::vector<float>& p = trace_.probabilities;
        const bool has_bins = !trace_.bin_edges.empty();
        if (has_bins) json_["edges"] = trace_.bin_edges;
        json_["classes"] = classes_;
        json_["probabilities"] = p;
        add_step(has_bins ? "[-1, 1] is divided into equal bins, and each class gets the "
                            "probability mass in its bin:"
                          : "The head maps the parameters to class probabilities:");
        TextRows rows = {{"   class", "bin", "p", "or higher", "", ""}};
        double tail_probability = 1;
        for (Index i = 0; i < std::ssize(p); tail_probability -= p[i++]) {
            if (!is_class_listed(i)) {
                if (rows.back().size() > 1) rows.push_back({"   ..."});
                continue;
            }
            rows.push_back({"   " + classes_[i],
                            has_bins ? format_text("{:+.3f} to {:+.3f}", trace_.bin_edges[i],
                                                   trace_.bin_edges[i + 1])
                                     : "",
                            format_text("{:.4f}", p[i]),
                            format_text("{:.4f}", std::max(0.0, tail_probability)),
                            format_bar(p[i] / p[decode_grade(p)], 20), format_class_markers(i)});
        }
        if (!has_bins) rows[0][1].clear();
        text_ += format_table(rows);
    }

    std::string format_class_markers(Index i) const {
        const Prediction& prediction = trace_.prediction;
        const bool is_inside = prediction.interval.low <= i && i <= prediction.interval.high;
        return format_text("{} {:<12}", is_inside ? '|' : ' ',
                           i == prediction.grade && i == true_class_ ? "grade, true"
                           : i == prediction.grade                   ? "grade"
                           : i == true_class_                        ? "true"
                                                                     : "");
    }

    void explain_grade() {
        const Prediction& prediction = trace_.prediction;
        json_.update(
            {{"grade", classes_[prediction.grade]}, {"expected", prediction.expected_class}});
        add_step(format_text(
            "The grade is the distribution's {}, {}. The expected class index is {:.2f}.",
            get_decoding_rule_names()[static_cast<std::size_t>(model_.decoding_rule)],
            quote_class_name(prediction.grade), prediction.expected_class));
        if (model_.decisions.costs.empty()) return;
        json_["decision"] = classes_[prediction.decision];
        text_ += format_text("   The decision with the minimum expected cost is {}.\n",
                             quote_class_name(prediction.decision));
    }

    void explain_interval() {
        const auto [low, high] = trace_.prediction.interval;
        json_.update({{"low", classes_[low]},
                      {"high", classes_[high]},
                      {"coverage", model_.conformal.coverage}});
        add_step(format_text("The prediction interval (|) is from {} to {}.", quote_class_name(low),
                             quote_class_name(high)));
        const std::string warning = format_coverage_warning(model_);
        text_ += !warning.empty() ? "   " + warning + '\n'
                                  : format_text(
                                        "   It extends from the grade toward the more probable "
                                        "neighbour, up to the threshold\n   that covers the label "
                                        "for {:g}% of {} in the conformal calibration set{}.\n",
                                        100 * model_.conformal.coverage,
                                        format_count(std::ssize(model_.conformal.scores), "sample"),
                                        model_.conformal.per_class ? ", per class" : "");
    }

    void explain_referral() {
        using enum ReferralReason;
        const ReferralReason reason = trace_.prediction.referral_reason;
        json_["strangeness"] = trace_.ood_score;
        json_["refer"] = reason == none ? Json() : Json(to_string(reason));
        add_step(reason == out_of_distribution ? "Refer for review: the input is out of "
                                                 "distribution, so the prediction is unreliable."
                 : reason == wide_interval     ? "Refer for review: the interval is too wide."
                                               : "No referral is needed.");
        const auto [low, high] = trace_.prediction.interval;
        const Index max_width = std::min(model_.decisions.max_interval_width, std::ssize(classes_));
        text_ +=
            format_text("   Classes in the interval: {} (limit {}). OOD score: {:.2f} (limit 1).\n",
                        high - low + 1, max_width, trace_.ood_score);
    }

    void explain_losses() {
        double transport = 0;
        for (Index i = 0; i < std::ssize(trace_.probabilities); ++i) {
            transport += trace_.probabilities[i] * static_cast<double>(std::abs(i - true_class_));
        }
        const double nll = 0 - trace_.log_probabilities[true_class_];
        json_.update({{"label", classes_[true_class_]}, {"ot", transport}, {"nll", nll}});
        add_step(
            format_text("The true class is {}, so the losses are:", quote_class_name(true_class_)));
        text_ += format_table(
            {{"   transport, the sum of p x distance", format_text("{:.4f}", transport)},
             {"   cross-entropy, -log p of the label", format_text("{:.4f}", nll)}});
    }

    void explain_column_effects() {
        if (!request_.output_path.empty())
            print_message("--out is ignored: a table row has no saliency map.");
        const auto effects =
            compute_column_effects(model_, session_.predictor, sample_.inputs.values);
        add_step(
            "Effect of each column on the expected class index, relative to its baseline value:");
        TextRows rows = {{"   column", "value", "baseline", "effect"}};
        for (const ColumnEffect& entry : effects) {
            json_["effects"].push_back(
                {{"column", entry.column}, {"value", entry.value}, {"effect", entry.effect}});
            if (std::ssize(rows) > max_line_count) continue;
            const double fraction =
                entry.effect == 0 ? 0 : entry.effect / std::abs(effects[0].effect);
            const std::string negative_bar = format_bar(-fraction, 12);
            rows.push_back({"   " + entry.column, entry.value, entry.baseline,
                            format_text("{:+.3f}", entry.effect),
                            std::string(negative_bar.rbegin(), negative_bar.rend()) + '|' +
                                format_bar(fraction, 12)});
        }
        text_ += format_table(rows);
        if (const Index omitted_count = std::ssize(effects) - max_line_count; omitted_count > 0) {
            text_ += format_text("   and {} with smaller effects; --json lists all\n",
                                 format_count(omitted_count, "column"));
        }
    }

    void explain_saliency_map() {
        const std::string name =
            std::filesystem::path(sample_.row.name).stem().string() + "-heat-map.png";
        const std::string output_path = request_.output_path.empty() ? name : request_.output_path;
        check_output_path(output_path, ".png", {request_.input, sample_.row.name, model_.source});
        const SaliencyMap map =
            compute_saliency_map(model_, *session_.backend, sample_.inputs, 0, request_.stage);
        const auto image =
            render_network_input(*model_.preprocessing.find_image_transform(), sample_.inputs, 0);
        write_file(output_path, encode_png(render_saliency_overlay(image, map)));

        const Shape& size = map.values.get_shape();
        json_["heat_map"] = {{"file", output_path},  {"width", size[1]},
                             {"height", size[0]},    {"peak_x", map.peak_x},
                             {"peak_y", map.peak_y}, {"peak", map.get_peak_value()}};
        add_step(
            format_text("The saliency map (Grad-CAM on the {} x {} cells of stage {}) is in {}.",
                        map.feature_map_size.width, map.feature_map_size.height, request_.stage,
                        quote_text(output_path)));
        text_ += map.get_peak_value() == 0
                     ? "   It is blank: all regions have the same effect on the grade.\n"
                     : format_text(
                           "   Red regions increase the grade, and blue regions decrease it. The "
                           "peak {} it,\n   at x = {}, y = {} of the {} x {} network input.\n",
                           map.get_peak_value() > 0 ? "increases" : "decreases", map.peak_x,
                           map.peak_y, size[1], size[0]);
    }

    const ExplainRequest& request_;
    Model model_;
    const std::vector<std::string>& classes_ = model_.preprocessing.label_encoder.classes;
    InferenceSession session_;
    Sample sample_;
    Index true_class_;
    PredictionTrace trace_;
    int step_count_ = 0;
    std::string text_;
    Json json_;
};

}  // namespace

void explain_prediction(const ExplainRequest& request) { Explanation(request).print_explanation(); }

std::string format_bar(double fraction, int width) {
    const std::string bar(std::lround(width * std::clamp(fraction, 0.0, 1.0)), '#');
    return format_text("{:<{}}", bar, width);
}

}  // namespace rung
