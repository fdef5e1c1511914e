#include "examples/tutorial/chapter.h"

#include "engine/backends/reference/reference_backend.h"
#include "engine/core/files.h"
#include "engine/graph/program.h"
#include "models/metrics/decoding.h"

namespace rung {

void Chapter::check_claim(bool condition, const std::string& claim) {
    print_text("{}: {}\n", condition ? "ok" : "FAILED", claim);
    has_failed_ |= !condition;
}

void Chapter::write_figure(const std::string& name, const Chart& chart) const {
    if (output_directory_.empty()) return;
    std::filesystem::create_directories(output_directory_);
    write_file(output_directory_ / (name + ".svg"), render_chart_svg(chart));
}

Vector evaluate_value(Value value) {
    const auto backend = make_reference_backend();
    Program program(*backend, value.graph(), {value});
    program.run();
    return {std::from_range, program.output().to_dtype(DType::f64).values<double>()};
}

Vector compute_probabilities(const Head& head, double mu, double scale, Index classes) {
    Graph graph;
    const Value parameters = graph.constant(Tensor::of<double>({1, 2}, {mu, scale}));
    return evaluate_value(exp(head.log_probabilities(parameters, {{head.info.name}, classes})));
}

bool is_unimodal_head(const Head& head) {
    Random random(0);
    for (int trial = 0; trial < 200; ++trial) {
        const double mu = random.uniform(-1, 1), scale = std::pow(10, random.uniform(-2, 2));
        if (!is_unimodal_vector(compute_probabilities(head, mu, scale, 2 + trial % 30)))
            return false;
    }
    return true;
}

void print_row(const std::string& name, const Vector& values) {
    print_text("{:<22}", name);
    for (const double value : values) print_text(" {:>9.3g}", value);
    print_text("\n");
}

bool is_unimodal_vector(const Vector& p) {
    return is_unimodal(std::vector<float>(p.begin(), p.end()));
}

double compute_max_difference(const Vector& a, const Vector& b) {
    double max_difference = 0;
    for (std::size_t i = 0; i < a.size(); ++i) {
        const double difference = std::abs(a[i] - b.at(i));
        if (std::isnan(difference)) return difference;
        max_difference = std::max(max_difference, difference);
    }
    return max_difference;
}

Chart make_class_chart(const std::string& title,
                       const std::vector<std::pair<std::string, Vector>>& distributions) {
    Chart chart{title, {.title = "class"}, {.title = "probability", .low = 0}};
    for (const auto& [name, p] : distributions) {
        chart.series.push_back(
            {name, Mark::bars, make_consecutive_points(p), static_cast<int>(chart.series.size())});
    }
    for (std::size_t i = 0; i < distributions[0].second.size(); ++i)
        chart.x.names.push_back(std::to_string(i));
    return chart;
}

}  // namespace rung
