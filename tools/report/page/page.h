// Renders pages and charts from the Mustache templates in tools/report/templates, which hold all
// markup and text. C++ supplies only the values.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>

namespace rung {

// Every string in `data` is escaped. Null and "" are false, and render as nothing.
std::string render_template(const std::string& name, const nlohmann::ordered_json& data);

// The description of a metric in metric_descriptions.json, or "" for an unknown `name`.
std::string get_metric_description(const std::string& name);

// Both return a dash for nullopt.
std::string format_decimal(std::optional<double> metric, int digits = 3);
// Returns "0%" only for exactly 0, and "100%" only for exactly 1.
std::string format_percent(std::optional<double> fraction);

}  // namespace rung
