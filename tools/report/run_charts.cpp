#include "tools/report/run_charts.h"

#include "engine/core/format.h"

namespace rung {
namespace {

// With more classes, a bar or a cell per class would be too thin to see.
constexpr Index max_categories = 100;
constexpr int bin_count = 10;
enum Color { blue, orange, green, gray = 5 };

Axis make_fraction_axis(const std::string& title, double high) {
    return {.title = title, .kind = Axis::Kind::fraction, .low = 0, .high = high};
}

Mark select_marker_style(const RunRecord& run) {
    return std::ssize(run.classes) > max_categories ? Mark::line : Mark::bars;
}

// Adds one line per ensemble member; each member's epochs restart at 1.
void add_history(Chart& chart, const RunRecord& run, const std::string& column,
                 const Series& style) {
    const auto epochs = run.history.find("epoch");
    const auto values = run.history.find(column);
    if (epochs == run.history.end() || values == run.history.end()) return;
    chart.series.push_back(style);
    for (std::size_t i = 0; i < epochs->second.size(); ++i) {
        if (i > 0 && epochs->second[i] <= epochs->second[i - 1]) {
            chart.series.push_back({.color = style.color});
        }
        chart.series.back().points.push_back({epochs->second[i], values->second[i]});
    }
}

Chart make_epoch_chart(const std::string& title) {
    return {.title = title, .x = {.title = "epoch", .kind = Axis::Kind::count}, .height = 220};
}

struct ConfidenceBin {
    double correct = 0, incorrect = 0, confidence = 0;
};

// The bins of the ECE: by top probability, and by whether that class is the label.
std::vector<ConfidenceBin> compute_confidence_bins(const RunRecord& run) {
    std::vector<ConfidenceBin> bins(bin_count);
    for (const PredictionRecord& record : run.predictions) {
        const std::int32_t mode = decode_grade(record.probabilities, DecodingRule::mode);
        const double top = record.probabilities[mode];
        ConfidenceBin& bin = bins[std::lround(std::max(1.0, std::ceil(top * bin_count))) - 1];
        ++(mode == record.label ? bin.correct : bin.incorrect);
        bin.confidence += top;
    }
    return bins;
}

}  // namespace

Chart plot_loss_curve(const RunRecord& run) {
    Chart chart = make_epoch_chart("Training loss");
    add_history(chart, run, "train_loss", {});
    return chart;
}

Chart plot_learning_curve(const RunRecord& run, const std::string& metric,
                          const std::string& title) {
    Chart chart = make_epoch_chart(title);
    const std::string column = "validation_" + metric;
    add_history(chart, run, column + "_mode", {.name = "argmax", .color = blue});
    add_history(chart, run, column + "_expectation", {.name = "expectation", .color = orange});
    if (run.config.at("model").value("grade", "") == "median") {
        add_history(chart, run, column, {.name = "median", .color = green});
    }
    return chart;
}

Chart plot_confusion_matrix(const RunRecord& run) {
    const Index class_count = std::ssize(run.classes);
    const Index block = ceil_div(class_count, max_categories), size = ceil_div(class_count, block);
    std::vector<std::vector<double>> counts(size, std::vector<double>(size));
    const std::vector<std::vector<double>> confusion = run.get_split_metrics().at("confusion");
    std::vector<std::string> names;
    for (Index y = 0; y < class_count; ++y) {
        if (y % block == 0) names.push_back(run.classes[y]);
        for (Index x = 0; x < class_count; ++x)
            counts[y / block][x / block] += confusion.at(y).at(x);
    }
    Chart chart{.title = "Confusion matrix",
                .x = {.title = "predicted grade", .names = names},
                .y = {.title = "true grade", .names = names},
                .height = 290};
    for (Index y = 0; y < size; ++y) {
        const double max_count = std::ranges::max(counts[y]);
        for (const auto& [x, count] : make_consecutive_points(counts[y])) {
            if (count == 0) continue;
            chart.cells.push_back(
                {{x, static_cast<double>(y)}, count / max_count, format_text("{}", count)});
        }
    }
    return chart;
}

Chart plot_reliability_diagram(const RunRecord& run) {
    // The accuracy of a bin with fewer samples is unreliable.
    constexpr double min_count = 10;
    std::vector<Point> large_bins, small_bins;
    for (const ConfidenceBin& bin : compute_confidence_bins(run)) {
        const double count = bin.correct + bin.incorrect;
        if (count == 0) continue;
        (count >= min_count ? large_bins : small_bins)
            .push_back({bin.confidence / count, bin.correct / count});
    }
    return {"Reliability",
            make_fraction_axis("top probability", 1),
            make_fraction_axis("accuracy", 1),
            {{"ideal", Mark::guide, {{0, 0}, {1, 1}}},
             {"this model", Mark::line, large_bins},
             {"", Mark::dots, large_bins},
             {small_bins.empty() ? "" : "under 10 samples", Mark::dots, small_bins, gray}},
            {},
            290};
}

Chart plot_confidence_histograms(const RunRecord& run) {
    Chart chart{"Confidence of correct and incorrect predictions",
                {.title = "top probability (upper bin edge)"},
                {.title = "samples", .kind = Axis::Kind::count, .low = 0},
                {{"correct", Mark::bars, {}, blue}, {"incorrect", Mark::bars, {}, orange}},
                {},
                290};
    for (const ConfidenceBin& bin : compute_confidence_bins(run)) {
        const auto index = static_cast<double>(chart.x.names.size());
        chart.x.names.push_back(format_text("{:g}", (index + 1) / bin_count));
        chart.series[0].points.push_back({index, bin.correct});
        chart.series[1].points.push_back({index, bin.incorrect});
    }
    return chart;
}

Chart plot_coverage_by_class(const RunRecord& run, std::optional<double> target_coverage) {
    std::vector<double> covered(run.classes.size()), counts(run.classes.size());
    for (const PredictionRecord& record : run.predictions) {
        covered[record.label] += record.is_label_in_interval() ? 1 : 0;
        ++counts[record.label];
    }
    std::vector<Point> fractions;
    for (std::size_t i = 0; i < counts.size(); ++i) {
        if (counts[i] > 0) fractions.push_back({static_cast<double>(i), covered[i] / counts[i]});
    }
    // Uses dots, since a bar of height 0 would look like a class without samples.
    Chart chart{"Coverage by grade",
                {.title = "true grade", .names = run.classes},
                make_fraction_axis("coverage", 1),
                {{"test split", counts.size() > 20 ? Mark::dots : Mark::means, fractions}}};
    if (target_coverage) {
        const double end = static_cast<double>(counts.size()) - 0.5;
        chart.series.push_back(
            {"target", Mark::guide, {{-0.5, *target_coverage}, {end, *target_coverage}}});
    }
    return chart;
}

Chart plot_class_fractions(const RunRecord& run, const std::vector<double>& predicted,
                           const std::vector<double>& observed) {
    return {"Predicted and observed class frequencies",
            {.title = "grade", .names = run.classes},
            make_fraction_axis("validation frequency", NAN),
            {{"predicted", select_marker_style(run), make_consecutive_points(predicted), blue},
             {"observed", select_marker_style(run), make_consecutive_points(observed), gray}}};
}

Chart plot_distribution(const RunRecord& run, const PredictionRecord& record) {
    std::vector<Point> inside, outside;
    for (const Point& point : make_consecutive_points(record.probabilities)) {
        const bool is_inside = record.interval.low <= point.x && point.x <= record.interval.high;
        (is_inside ? inside : outside).push_back(point);
    }
    const Point label{static_cast<double>(record.label), record.probabilities[record.label]};
    const Mark mark = select_marker_style(run);
    if (mark == Mark::line) outside = make_consecutive_points(record.probabilities);
    return {.x = {.names = run.classes},
            .y = make_fraction_axis("", NAN),
            .series = {{"", mark, outside, gray},
                       {"interval", mark, inside, blue},
                       {"label", Mark::means, {label}, orange}},
            .height = 140};
}

}  // namespace rung
