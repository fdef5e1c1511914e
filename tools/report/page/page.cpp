#include "tools/report/page/page.h"

#include <kainjow/mustache.hpp>
#include <map>
#include <nlohmann/json.hpp>

#include "data/schema/text.h"
#include "engine/core/error.h"

namespace rung {
namespace {

using Fields = kainjow::mustache::data;

const std::map<std::string, std::string>& get_templates() {
    static const std::map<std::string, std::string> templates = {
#include "templates.inc"
    };
    return templates;
}

Fields to_fields(const nlohmann::ordered_json& json) {
    if (json.is_array()) {
        Fields list(Fields::type::list);
        for (const auto& item : json) list.push_back(to_fields(item));
        return list;
    }
    if (json.is_object()) {
        Fields object;
        for (const auto& item : json.items()) object[item.key()] = to_fields(item.value());
        return object;
    }
    if (json.is_boolean()) return json.get<bool>();
    // Unformatted floating-point values are SVG coordinates.
    if (json.is_number_float()) return format_text("{:.4g}", json.get<double>());
    if (json.is_number()) return json.dump();
    // NOLINTNEXTLINE(readability-container-size-empty): a JSON string is never empty()
    if (json.is_null() || json == "") return false;
    return escape_control_characters(json.get<std::string>());
}

}  // namespace

std::string render_template(const std::string& name, const nlohmann::ordered_json& data) {
    Fields fields = to_fields(data);
    // {{> _chart}} includes _chart.svg. A dot would make the name a path.
    for (const auto& [file, text] : get_templates()) {
        if (file.starts_with('_')) fields[file.substr(0, file.find('.'))] = text;
    }
    kainjow::mustache::mustache page(get_templates().at(name));
    std::string text = page.render(fields);
    if (page.is_valid()) return text;
    throw make_internal_error("invalid template {}: {}", name, page.error_message());
}

std::string get_metric_description(const std::string& name) {
    static const auto descriptions =
        nlohmann::ordered_json::parse(get_templates().at("metric_descriptions.json"));
    return descriptions.value(name, "");
}

std::string format_decimal(std::optional<double> metric, int digits) {
    return metric ? format_text("{:.{}f}", *metric, digits) : "–";
}

std::string format_percent(std::optional<double> fraction) {
    if (!fraction) return format_decimal(fraction);
    if (*fraction > 0 && *fraction < 0.001) return "<0.1%";
    if (*fraction < 1 && *fraction > 0.999) return ">99.9%";
    const bool is_near_bound =
        (*fraction > 0 && *fraction < 0.01) || (*fraction < 1 && *fraction > 0.99);
    return format_decimal(100 * *fraction, is_near_bound ? 1 : 0) + '%';
}

}  // namespace rung
