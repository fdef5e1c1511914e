// Shared code of the tutorial programs. Each checks the claims of its chapter, and exits with 1 if
// one fails. It writes its figures to the directory in argv[1], if there is one.
#pragma once

#include <filesystem>

#include "engine/core/format.h"
#include "models/heads/head.h"
#include "tools/report/page/chart.h"

namespace rung {

class Chapter {
public:
    Chapter(int argc, char** argv) : output_directory_(argc > 1 ? argv[1] : "") {}

    void check_claim(bool condition, const std::string& claim);
    void write_figure(const std::string& name, const Chart& chart) const;
    int get_exit_status() const { return has_failed_ ? 1 : 0; }

private:
    std::filesystem::path output_directory_;
    bool has_failed_ = false;
};

using Vector = std::vector<double>;

// Compiles and runs the subgraph of `value`, which must depend only on constants.
Vector evaluate_value(Value value);

// For a head whose parameters are a location and a scale.
Vector compute_probabilities(const Head& head, double mu, double scale, Index classes);
// Tests 200 random (mu, scale), with 2 to 31 classes.
bool is_unimodal_head(const Head& head);

void print_row(const std::string& name, const Vector& values);
bool is_unimodal_vector(const Vector& p);
double compute_max_difference(const Vector& a, const Vector& b);

// A bar for each class in each series.
Chart make_class_chart(const std::string& title,
                       const std::vector<std::pair<std::string, Vector>>& distributions);

}  // namespace rung
