// A chart in data coordinates. chart.cpp computes its layout, and the template _chart.svg draws it.
#pragma once

#include <cmath>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

namespace rung {

struct Axis {
    enum class Kind { number, count, fraction };

    std::string title;
    Kind kind = Kind::number;
    // If not empty, the axis is categorical, and names[i] is at coordinate i.
    std::vector<std::string> names;
    // The range of the axis includes [low, high] and all points. NaN sets no bound.
    double low = NAN;
    double high = NAN;
};

// A point whose x or y is NaN is not drawn.
struct Point {
    double x = 0;
    double y = 0;
};

// `guide` is a dashed gray line, and `means` are large dots.
enum class Mark { line, guide, bars, dots, means };

struct Series {
    std::string name;  // for the legend
    Mark mark = Mark::line;
    std::vector<Point> points;
    int color = 0;
};

// A shaded square at the intersection of two categories.
struct Cell {
    Point position;
    double shade = 0;  // from 0 to 1
    std::string text;  // shown if it fits
};

struct Chart {
    std::string title;
    Axis x, y;
    std::vector<Series> series;
    std::vector<Cell> cells;
    double height = 250;  // the width is 380
};

// Points at x = first, first + 1, ...
template <class Numbers>
std::vector<Point> make_consecutive_points(const Numbers& heights, double first = 0) {
    std::vector<Point> points;
    for (const double y : heights) points.push_back({first++, y});
    return points;
}

// Computes the fields of the partial {{> _chart}}.
void to_json(nlohmann::ordered_json& fields, const Chart& chart);

// A standalone SVG file.
std::string render_chart_svg(const Chart& chart);

}  // namespace rung
