// Parsing has two passes. The first flattens the file and the overrides into one value per key; a
// later value replaces an earlier one. The second validates and stores each value, so an override
// can replace an invalid value in the file.
#include "tools/config/config.h"

#include <ranges>
#include <set>

#include "data/schema/text.h"
#include "engine/core/error.h"
#include "tools/config/json_text.h"
#include "tools/config/keys.h"
#include "tools/config/strings.h"

namespace rung {
namespace {

struct Origin {
    std::string location;
    std::filesystem::path base_directory;
};

struct Assignment {
    Json value;
    Origin origin;
};

class ConfigParser {
public:
    explicit ConfigParser(Config& config)
        : keys_(bind_config_keys(config)), assignments_(keys_.size()) {}

    // `name` is a key, a section such as "train", or a member of a key's value.
    void add_value(const std::string& name, const Json& value, const Origin& origin) {
        for (auto&& [key, assignment] : std::views::zip(keys_, assignments_)) {
            if (name == key.name) {
                assignment = {value, origin};
                return;
            }
            if (!name.starts_with(key.name + '.')) continue;
            // As in data.split.test=0.1 or model.head.tau=1.
            Json object =
                assignment ? assignment->value : key.binding.write_value().value_or(Json());
            const bool is_component = key.name == "model.head" || key.name == "loss";
            if (!object.is_object())
                object = is_component ? Json{{"name", object}} : Json::object();
            object[name.substr(key.name.size() + 1)] = value;
            assignment = {object, origin};
            return;
        }
        add_section(name, value, origin);
    }

    void add_override(const std::string& text) {
        const std::size_t equals = text.find('=');
        if (equals == std::string::npos || equals == 0) {
            throw make_config_error("invalid override {}; expected KEY=VALUE", quote_text(text))
                .with_hint("Write it without spaces, as in train.epochs=5.");
        }
        add_value(text.substr(0, equals), parse_json_or_string(text.substr(equals + 1)),
                  {override_location});
    }

    void store_values() const {
        for (const auto& [key, assignment] : std::views::zip(keys_, assignments_)) {
            if (assignment) store_value(key, assignment->value, assignment->origin);
        }
    }

private:
    void add_section(const std::string& name, const Json& value, const Origin& origin) {
        const std::string prefix = name.empty() ? "" : name + '.';
        const auto first_key = std::ranges::find_if(
            keys_, [&](const ConfigKey& key) { return key.name.starts_with(prefix); });
        if (first_key == keys_.end()) {
            throw make_config_error("unknown key {}", quote_text(name))
                .with_location(origin.location)
                .with_hint("Did you mean {}? `rung keys` lists all keys.", find_closest_key(name));
        }
        if (!value.is_object() && !value.is_null()) {
            throw make_config_error("{} must be an object with keys such as {}, got {}",
                                    name.empty() ? "a config" : name,
                                    name.empty() ? "data" : first_key->name,
                                    format_truncated_json(value))
                .with_location(origin.location);
        }
        for (const auto& item : value.items()) {
            const std::string full_name = prefix + item.key();
            // A file can spell one key both as {"train": {"seed": 1}} and as "train.seed".
            if (origin.location != override_location && !file_keys_.insert(full_name).second) {
                throw make_config_error("duplicate key {} in the config; expected each key once",
                                        quote_text(full_name))
                    .with_location(origin.location)
                    .with_hint("Remove one occurrence.");
            }
            add_value(full_name, item.value(), origin);
        }
    }

    // A key with the same last component, in any section, takes priority over edit distance.
    std::string find_closest_key(const std::string& name) const {
        const std::string last_component = name.substr(name.rfind('.') + 1);
        std::vector<std::string> names = {"data",     "data.augment", "model",    "train",
                                          "ensemble", "intervals",    "decisions"};
        for (const ConfigKey& key : keys_) names.push_back(key.name);
        for (const std::string& key : names) {
            if (key.substr(key.rfind('.') + 1) == last_component) return key;
        }
        if (last_component == "lr") return "train.learning_rate";
        if (last_component == "batch") return "train.batch_size";
        return find_closest_match(name, names);
    }

    static void store_value(const ConfigKey& key, const Json& value, const Origin& origin) {
        if (value.is_null() && !key.binding.accepts_null) return;
        try {
            if (key.binding.read_value(value, origin.base_directory)) return;
        } catch (const Error& error) {
            throw error.with_location(key.name).with_location(origin.location);
        }
        throw make_config_error("{} must be {}, got {}", key.name, key.binding.expected_value,
                                format_truncated_json(value))
            .with_location(origin.location);
    }

    std::vector<ConfigKey> keys_;
    std::vector<std::optional<Assignment>> assignments_;
    std::set<std::string> file_keys_;
};

Config parse_config(Config config, const Json& json, const std::vector<std::string>& overrides) {
    ConfigParser parser(config);
    parser.add_value("", json, {config.file.string(), config.file.parent_path()});
    for (const std::string& text : overrides) parser.add_override(text);
    parser.store_values();
    return config;
}

}  // namespace

Config read_config(const std::filesystem::path& file, const std::vector<std::string>& overrides) {
    std::error_code ignored;
    const std::set<std::string> data_extensions = {".csv", ".tsv", ".npz", ".xlsx"};
    if (std::filesystem::is_directory(file, ignored) ||
        data_extensions.contains(normalize_name(file.extension().string()))) {
        throw make_config_error("{} is a directory or a data file; expected a JSON config file",
                                file.string())
            .with_hint("To create a config for a dataset, run `rung init DATA > job.json`.");
    }
    Config config = parse_config({{.file = file}}, read_json(file), overrides);
    if (config.data.path.empty()) {
        throw make_config_error(
            "data.path is missing; expected a table, a directory or an .npz file")
            .with_location(file.string())
            .with_hint(R"(A minimal config is {"data": {"path": "table.csv", "label": "grade"}}.)");
    }
    return config;
}

Config read_stored_config(const std::filesystem::path& file) {
    return parse_config({{.file = file}}, read_json(file), {});
}

Config apply_overrides(Config config, const std::vector<std::string>& overrides) {
    return parse_config(std::move(config), Json(), overrides);
}

Json serialize_config(Config config) {
    Json json = Json::object();
    for (const ConfigKey& key : bind_config_keys(config)) {
        const std::string pointer = '/' + replace_all(key.name, ".", "/");
        if (auto value = key.binding.write_value()) json[Json::json_pointer(pointer)] = *value;
    }
    return json;
}

std::optional<std::string> find_first_difference(Config current, Config stored) {
    for (const auto& [key, stored_key] :
         std::views::zip(bind_config_keys(current), bind_config_keys(stored))) {
        const std::optional<Json> actual = key.binding.write_value();
        const std::optional<Json> expected = stored_key.binding.write_value();
        if (actual == expected || key.name == "about") continue;
        return format_text("{} is {}, but the stored run has {}", key.name,
                           actual ? format_truncated_json(*actual) : "not set",
                           expected ? format_truncated_json(*expected) : "no value");
    }
    return std::nullopt;
}

}  // namespace rung
