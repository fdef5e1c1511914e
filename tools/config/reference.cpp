#include "tools/config/reference.h"

#include "engine/core/format.h"
#include "tools/config/keys.h"
#include "tools/config/strings.h"

namespace rung {
namespace {

constexpr char introduction[] = R"(# Config

<!-- Made by `rung keys --markdown > docs/config.md` from tools/config/keys.cpp. -->

A config is a JSON file. Only `data.path` and `data.label` are ever required.

```json
{
  "data": {"path": "knee/labels.csv", "image": "image", "label": "grade", "group": "patient",
           "augment": {"flip_horizontal": true}},
  "model": {"backbone": "resnet18", "weights": "hf:timm/resnet18.tv_in1k"},
  "loss": [{"name": "ot"}, {"name": "cross_entropy", "weight": 0.1}],
  "train": {"epochs": 20}
}
```

- `KEY=VALUE` on the command line overrides the file: `train.epochs=5`, `data.bins=[7,8,9]`,
  `data.classes=[low,high]`. It can also set one part of a value, as in `data.split.test=0.1`.
- Paths in the file start at the file's folder, and those on the command line at the working folder.
- `null` asks for a key's default, except in `data.group`. Comments in `//` or `/* */` are allowed.
- An unknown key, or one that is given twice, is an error.
- A run's `config.json` has the defaults filled in, and trains the same model again.
)";

std::string format_markdown_row(const std::vector<std::string>& cells) {
    std::string row = "|";
    for (const std::string& cell : cells) {
        row += ' ';
        for (const char character : cell)
            row += character == '|' ? "\\|" : std::string(1, character);
        row += " |";
    }
    return row + '\n';
}

std::string format_default_value(const ConfigKey& key) {
    if (!key.default_text.empty()) return key.default_text;
    const std::optional<Json> value = key.binding.write();
    if (!value) return "none";
    return value->is_string() ? value->get<std::string>() : value->dump();
}

std::string format_option(const OptionSchema& option) {
    const Json initial =
        component_to_json({"", {{option.name, option.default_value}}})[option.name];
    return format_text("`{}`: {} ({}; by default {})", option.name, option.help,
                       option.format_allowed_values(), initial.dump());
}

std::string format_schema_table(const std::string& title,
                                const std::vector<ComponentSchema>& schemas) {
    std::string table =
        format_text("\n## {}\n\n| name | meaning | options |\n|---|---|---|\n", title);
    for (const ComponentSchema& schema : schemas) {
        std::vector<std::string> options;
        for (const OptionSchema& option : schema.options) options.push_back(format_option(option));
        table += format_markdown_row(
            {'`' + schema.name + '`', schema.help, join_strings(options, "<br>")});
    }
    return table;
}

std::string format_schema_help(const std::vector<ComponentSchema>& schemas) {
    std::string help;
    for (const ComponentSchema& schema : schemas) {
        help += format_text("    {}: {}\n", schema.name, schema.help);
        for (const OptionSchema& option : schema.options)
            help += "        " + format_option(option) + '\n';
    }
    return help;
}

}  // namespace

std::string format_keys_help(const std::string& substring) {
    Config defaults;
    std::string help;
    for (const ConfigKey& key : bind_config_keys(defaults)) {
        if (key.name.find(substring) == std::string::npos) continue;
        help += format_text("{}\n    {}\n    Value: {}. Default: {}.\n", key.name, key.help,
                            key.binding.expected_value, format_default_value(key));
        if (key.name == "model.head") help += format_schema_help(get_head_schemas());
        if (key.name == "loss") help += format_schema_help(get_loss_schemas());
    }
    return help;
}

std::string format_config_page() {
    Config defaults;
    std::string page = introduction;
    std::string section;
    for (const ConfigKey& key : bind_config_keys(defaults)) {
        const std::size_t dot = key.name.rfind('.');
        if (const std::string own = dot == std::string::npos ? section : key.name.substr(0, dot);
            own != section || key.name == "about") {
            section = own;
            page +=
                format_text("\n## {}\n\n| key | meaning | value | default |\n|---|---|---|---|\n",
                            section.empty() ? "General" : section);
        }
        page += format_markdown_row({'`' + key.name + '`', key.help, key.binding.expected_value,
                                     format_default_value(key)});
    }
    return page + format_schema_table("Heads", get_head_schemas()) +
           format_schema_table("Losses", get_loss_schemas());
}

}  // namespace rung
