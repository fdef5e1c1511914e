// A component (a head or a loss) is configured by a name and options. Each component has a schema,
// from which configs are validated and help text is generated.
#pragma once

#include <map>
#include <string>
#include <variant>
#include <vector>

namespace rung {

// [true class][class]
using ClassMatrix = std::vector<std::vector<double>>;
using OptionValue = std::variant<double, std::string, ClassMatrix>;

struct ComponentConfig {
    std::string name;
    std::map<std::string, OptionValue> options;

    // The option `key` must be present, as it is after apply_defaults.
    double get_number(const std::string& key) const { return std::get<double>(options.at(key)); }
    const std::string& get_string(const std::string& key) const {
        return std::get<std::string>(options.at(key));
    }
    bool operator==(const ComponentConfig&) const = default;
};

// An option accepts a number if min_value < max_value, any of allowed_strings, and a ClassMatrix if
// accepts_matrix.
struct OptionSchema {
    std::string name;
    OptionValue default_value;
    std::string help;
    double min_value = 0;
    double max_value = 0;
    std::vector<std::string> allowed_strings;
    bool accepts_matrix = false;

    // Such as "a number in [0, 10]" or "logit, probit or cloglog".
    std::string format_allowed_values() const;
};

struct ComponentSchema {
    std::string name;
    std::string help;
    std::vector<OptionSchema> options;
};

// Returns `config` with a value for every option. An unknown name, an unknown option or an invalid
// value is a config error that lists the valid ones; the caller adds the location.
ComponentConfig apply_defaults(const ComponentConfig& config,
                               const std::vector<ComponentSchema>& schemas);

// "a, b or c"
std::string join_alternatives(const std::vector<std::string>& names);

}  // namespace rung
