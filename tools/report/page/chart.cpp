#include "tools/report/page/chart.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "data/schema/text.h"
#include "engine/core/format.h"
#include "tools/report/page/page.h"

namespace rung {
namespace {

using Fields = nlohmann::ordered_json;

// About the width of a phone screen, so that text has the same size there as in a grid of charts.
constexpr double width = 380;
constexpr double character_width = 6.4;
constexpr double line_height = 14;
constexpr double margin = 12;

// The Okabe-Ito palette, which most color-blind readers can distinguish, followed by a gray.
constexpr const char* colors[] = {"#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#b4bcc6"};

bool is_code_point_start(char byte) { return (byte & 0xc0) != 0x80; }

double estimate_text_width(const std::string& text) {
    return character_width * static_cast<double>(std::ranges::count_if(text, is_code_point_start));
}

std::string truncate_label(const std::string& name, int max_characters) {
    const std::string text = escape_control_characters(name);
    if (estimate_text_width(text) <= max_characters * character_width) return text;
    std::size_t end = 0;
    for (int characters = 0; !is_code_point_start(text[end]) || ++characters < max_characters;)
        ++end;
    return text.substr(0, end) + "…";
}

// The smallest value of the form {1, 2, 5} * 10^n that is at least `min_step`.
double round_up_step(double min_step) {
    const double power = std::pow(10, std::floor(std::log10(min_step)));
    for (const double factor : {1, 2, 5}) {
        if (factor * power >= min_step * (1 - 1e-9)) return factor * power;
    }
    return 10 * power;
}

bool is_finite_point(const Point& point) {
    return std::isfinite(point.x) && std::isfinite(point.y);
}

struct Tick {
    double value = 0;
    std::string label;
};

// Maps the data range [low, high] to the SVG coordinates [start, stop].
struct AxisScale {
    double low = 0, high = 1;
    std::vector<Tick> ticks;
    double start = 0, stop = 0;

    double operator()(double value) const { return start + (value - low) * get_unit_length(); }
    double get_unit_length() const { return (stop - start) / (high - low); }
    double get_max_label_width() const {
        double max_width = 0;
        for (const Tick& tick : ticks)
            max_width = std::max(max_width, estimate_text_width(tick.label));
        return max_width;
    }
};

AxisScale make_category_scale(const std::vector<std::string>& names, int max_characters,
                              double max_ticks) {
    const auto count = static_cast<double>(names.size());
    const auto step = static_cast<std::size_t>(round_up_step(std::max(1.0, count / max_ticks)));
    AxisScale scale{-0.5, count - 0.5};
    for (std::size_t i = 0; i < names.size(); i += step) {
        scale.ticks.push_back({static_cast<double>(i), truncate_label(names[i], max_characters)});
    }
    return scale;
}

AxisScale make_linear_scale(const Chart& chart, const Axis& axis, double Point::* coordinate) {
    double low = axis.low, high = axis.high;
    for (const Series& series : chart.series) {
        for (const Point& point : series.points) {
            if (!is_finite_point(point)) continue;
            low = std::fmin(low, point.*coordinate);
            high = std::fmax(high, point.*coordinate);
        }
    }
    if (std::isnan(low)) low = 0;
    if (!(high - low > 1e-9 * std::abs(low))) high = low + std::max(1.0, std::abs(low));
    const double min_step = (high - low) / (chart.height < 200 ? 3 : 6);
    const double step =
        round_up_step(axis.kind == Axis::Kind::count ? std::max(min_step, 1.0) : min_step);
    const long first = std::lround(std::floor(low / step + 1e-6));
    const long last = std::lround(std::ceil(high / step - 1e-6));
    AxisScale scale{step * static_cast<double>(first), step * static_cast<double>(last)};
    for (long i = first; i <= last; ++i) {
        const double value = step * static_cast<double>(i);
        scale.ticks.push_back({value, axis.kind == Axis::Kind::fraction
                                          ? format_text("{:g}%", 100 * value)
                                          : format_text("{:g}", value)});
    }
    return scale;
}

const char* get_color(const Series& series) {
    return series.mark == Mark::guide ? "#6b7480" : colors[series.color % std::ssize(colors)];
}

class ChartLayout {
public:
    explicit ChartLayout(const Chart& chart) : chart_(chart) {}

    Fields build_fields() && {
        lay_out_axes(lay_out_legend());
        for (const char* list : {"cells", "bars", "lines", "dots"}) fields_[list] = Fields::array();
        for (const Cell& cell : chart_.cells) draw_cell(cell);
        for (const Series& series : chart_.series) draw_series(series);
        return std::move(fields_);
    }

private:
    // Returns the y coordinate of the top of the plot area.
    double lay_out_legend() {
        constexpr double swatch = 18;
        fields_["legend"] = Fields::array();
        double x = width, y = chart_.title.empty() ? -4 : 20;
        for (const Series& series : chart_.series) {
            if (series.name.empty()) continue;
            const double length = swatch + estimate_text_width(series.name);
            if (x + length > width) {
                x = margin;
                y += line_height + 2;
            }
            fields_["legend"].push_back({{"x", x},
                                         {"y", y},
                                         {"text", series.name},
                                         {"color", get_color(series)},
                                         {"dashed", series.mark == Mark::guide}});
            x += length + 8;
        }
        return y + line_height;
    }

    void lay_out_axes(double top) {
        const Axis &x = chart_.x, &y = chart_.y;
        y_ = y.names.empty() ? make_linear_scale(chart_, y, &Point::y)
                             : make_category_scale(y.names, 18, chart_.height / 18);
        x_ = x.names.empty() ? make_linear_scale(chart_, x, &Point::x)
                             : make_category_scale(x.names, 14, 14);
        x_.start = margin + (y.title.empty() ? 0 : line_height) + y_.get_max_label_width() + 4;
        x_.stop = width - margin - 8;
        const bool rotated = x_.get_max_label_width() + 3 >
                             (x_.stop - x_.start) / static_cast<double>(x_.ticks.size());
        // Rotated labels run down and to the left, at 45 degrees.
        const double label_extent = rotated ? x_.get_max_label_width() * std::sqrt(0.5) : 0;
        x_.start = std::max(x_.start, label_extent);
        y_.start = chart_.height - line_height * (x.title.empty() ? 1.6 : 2.8);
        y_.stop = top;
        // Categories are ordered top to bottom, like the rows of a table.
        if (!y.names.empty()) std::swap(y_.start, y_.stop);

        const double bottom = std::max(y_.start, y_.stop);
        fields_.update({{"title", chart_.title},
                        {"width", width},
                        {"height", chart_.height + label_extent},
                        {"left", x_.start},
                        {"right", x_.stop},
                        {"top", top},
                        {"bottom", bottom},
                        {"center_x", (x_.start + x_.stop) / 2},
                        {"center_y", (y_.start + y_.stop) / 2},
                        {"x_title", x.title},
                        {"y_title", y.title},
                        {"rotated", rotated},
                        {"x_grid", x.names.empty() && !y.names.empty()},
                        {"y_grid", y.names.empty()},
                        {"x_ticks", make_tick_fields(x_)},
                        {"y_ticks", make_tick_fields(y_)}});
    }

    static Fields make_tick_fields(const AxisScale& scale) {
        Fields ticks = Fields::array();
        for (const Tick& tick : scale.ticks) {
            ticks.push_back({{"position", scale(tick.value)}, {"text", tick.label}});
        }
        return ticks;
    }

    void draw_cell(const Cell& cell) {
        const double cell_width = x_.get_unit_length(), cell_height = y_.get_unit_length();
        const bool fits = estimate_text_width(cell.text) + 2 < cell_width && cell_height > 11;
        fields_["cells"].push_back({{"x", x_(cell.position.x - 0.5)},
                                    {"y", y_(cell.position.y - 0.5)},
                                    {"w", cell_width},
                                    {"h", cell_height},
                                    {"shade", 0.08 + 0.92 * cell.shade},
                                    {"dark", cell.shade > 0.6},
                                    {"text", fits ? cell.text : ""},
                                    {"text_x", x_(cell.position.x)},
                                    {"text_y", y_(cell.position.y)}});
    }

    void draw_series(const Series& series) {
        std::string path;
        for (const Point& point : series.points) {
            if (!is_finite_point(point)) continue;
            if (series.mark == Mark::bars) {
                draw_bar(series, point);
            } else if (series.mark == Mark::dots || series.mark == Mark::means ||
                       series.points.size() == 1) {
                fields_["dots"].push_back({{"x", x_(point.x)},
                                           {"y", y_(point.y)},
                                           {"radius", series.mark == Mark::means ? 5 : 3},
                                           {"color", get_color(series)}});
            } else {
                path += format_text("{:.1f},{:.1f} ", x_(point.x), y_(point.y));
            }
        }
        if (path.empty()) return;
        fields_["lines"].push_back(
            {{"path", path}, {"color", get_color(series)}, {"dashed", series.mark == Mark::guide}});
    }

    // Bars of different series at the same x are drawn side by side.
    void draw_bar(const Series& current, const Point& point) {
        double bar_index = 0, bar_count = 0;
        for (const Series& series : chart_.series) {
            if (&series == &current) bar_index = bar_count;
            if (series.mark == Mark::bars &&
                std::ranges::contains(series.points, point.x, &Point::x))
                ++bar_count;
        }
        constexpr double fill_fraction = 0.8;
        const double base = y_(std::max(0.0, y_.low));
        fields_["bars"].push_back(
            {{"x", x_(point.x + fill_fraction * (bar_index / bar_count - 0.5))},
             {"y", std::min(base, y_(point.y))},
             {"w", x_.get_unit_length() * fill_fraction / bar_count},
             {"h", std::abs(base - y_(point.y))},
             {"color", get_color(current)}});
    }

    const Chart& chart_;
    AxisScale x_, y_;
    Fields fields_;
};

}  // namespace

void to_json(Fields& fields, const Chart& chart) { fields = ChartLayout(chart).build_fields(); }

std::string render_chart_svg(const Chart& chart) { return render_template("_chart.svg", chart); }

}  // namespace rung
