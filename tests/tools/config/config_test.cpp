#include "tools/config/config.h"

#include <doctest/doctest.h>

#include "engine/core/error.h"
#include "engine/core/files.h"
#include "tests/tools/harness/harness.h"
#include "tools/config/json_text.h"
#include "tools/config/keys.h"
#include "tools/config/reference.h"

namespace rung::testing {
namespace {

constexpr char minimal_config[] = R"({"data": {"path": "t.csv", "label": "grade"}})";

Config parse_test_config(const StringList& overrides, const std::string& text = minimal_config) {
    const TemporaryDirectory directory;
    return read_config(directory.write_file("job.json", text), overrides);
}

std::string get_parse_error(const StringList& overrides, const std::string& text = minimal_config) {
    try {
        parse_test_config(overrides, text);
    } catch (const Error& error) {
        CHECK(error.is_user_error());
        return error.what();
    }
    return "accepted";
}

TEST_CASE("docs/config.md is current (rung keys --markdown > docs/config.md)") {
    CHECK(read_file(get_source_path("docs/config.md")) == format_config_page());
}

TEST_CASE("every example config parses") {
    int count = 0;
    for (const auto& entry :
         std::filesystem::recursive_directory_iterator(get_source_path("examples"))) {
        if (entry.path().extension() != ".json") continue;
        CHECK_NOTHROW(read_config(entry.path()));
        ++count;
    }
    CHECK(count >= 3);
}

TEST_CASE("overrides accept values as a shell passes them") {
    const Config config = parse_test_config(
        {"train.epochs=5", "train.learning_rate=.01", "data.bins=[7,8,9]", "data.label=9",
         "data.classes=[low, mid,high]", "data.ignore=id", "data.header=False", "data.size=[64,48]",
         "data.split.test=0.3", "data.delimiter=;", "train.optimizer=AdamW", "data.group=null",
         "model.head=binomial", "loss=ot", "loss.power=2", R"x(data.image={"pattern":"(.*)"})x"});
    CHECK(config.train.epochs == 5);
    CHECK(config.train.learning_rate == 0.01);
    CHECK(config.data.bins == std::vector<double>{7, 8, 9});
    CHECK(config.data.label.column == "9");
    CHECK(config.data.classes == StringList{"low", "mid", "high"});
    CHECK(config.data.ignore == StringList{"id"});
    CHECK_FALSE(config.data.header);
    CHECK(config.data.size == ImageSize{64, 48});
    CHECK(config.data.split_fractions->test == 0.3);
    CHECK(config.data.split_fractions->validation == 0.12);
    CHECK(config.data.delimiter == ";");
    CHECK(config.train.optimizer.method == OptimizerMethod::adamw);
    CHECK(config.data.independent);
    CHECK(config.data.image.pattern == "(.*)");
    CHECK(config.model.head.name == "binomial");
    CHECK(config.loss.at(0).get_number("power") == 2);
}

TEST_CASE("an override replaces an invalid value, and null selects the default") {
    const std::string text = R"({"data": {"path": "t.csv"}, "train": {"epochs": -1}})";
    CHECK(parse_test_config({"train.epochs=3"}, text).train.epochs == 3);
    CHECK_FALSE(parse_test_config({"train.epochs=null"}, text).train.epochs);
}

TEST_CASE("paths are relative to the config file, and in overrides to the working directory") {
    const TemporaryDirectory directory;
    const auto file = directory.write_file("jobs/job.json", R"({"data": {"path": "sets\\t.csv"},
                                                        "model": {"weights": "hf:a/b"}})");
    CHECK(read_config(file).data.path == directory / "jobs/sets/t.csv");
    CHECK(read_config(file).model.weights == "hf:a/b");
    CHECK(read_config(file, {"data.path=2024.10"}).data.path == "2024.10");
    CHECK(read_config(file, {"model.weights=w"}).model.weights == std::filesystem::absolute("w"));
}

TEST_CASE("a byte order mark, CRLF, comments and quoted numbers are accepted") {
    const Config config =
        parse_test_config({},
                          "\xef\xbb\xbf{ // a note\r\n\"data\": {\"path\": \"t\"},\r\n"
                          "\"train\": {\"epochs\": \"7\", \"seed\": 2.0}}");
    CHECK(config.train.epochs == 7);
    CHECK(config.train.seed == 2);
}

TEST_CASE("a config round-trips through JSON") {
    const Config config = parse_test_config(
        {"data.group=null", "data.size=[3,4]", "data.split=part", "train.milestones=[2,3]",
         R"(loss=["ot",{"name":"cross_entropy","weight":0.5}])", "data.augment.hue=0.1"});
    const Config reparsed = parse_test_config({}, format_json_file(serialize_config(config)));
    CHECK(reparsed.data.independent);
    CHECK(reparsed.loss == config.loss);
    CHECK_FALSE(find_first_difference(config, reparsed));
    CHECK(find_first_difference(apply_overrides(config, {"train.seed=4"}), reparsed) ==
          "train.seed is 4, but the stored run has 0");
}

TEST_CASE("an invalid key or value is reported with the expected one") {
    const std::pair<const char*, const char*> cases[] = {
        {"train.epoch=1", "Did you mean train.epochs?"},
        {"epochs=1", "Did you mean train.epochs?"},
        {"train.lr=1", "Did you mean train.learning_rate?"},
        {"model.loss=ot", "Did you mean loss?"},
        {"train=5", "must be an object"},
        {"train.epochs", "KEY=VALUE"},
        {"train.epochs=2.5", "must be an integer in [1, 1000000], got"},
        {"train.learning_rate=0", "a positive number"},
        {"train.learning_rate=nan", "a positive number"},
        {"train.keep=first", "best, last or average"},
        {"data.size=[1,2,3]", "[width, height]"},
        {"data.split.tset=0.1", "validation"},
        {"data.split.test=0.9", "sum below 1"},
        {"data.split=0.2", "fractions"},
        {"model.head=nromal", "normal"},
        {"loss.powr=2", "loss"},
    };
    for (const auto& [argument, expected] : cases) {
        const std::string message = get_parse_error({argument});
        CHECK_MESSAGE(contains(message, expected), std::string(argument) << ": " << message);
    }
}

TEST_CASE("every key rejects a value of the wrong type") {
    Config config;
    for (const ConfigKey& key : bind_config_keys(config)) {
        CHECK_MESSAGE(contains(get_parse_error({key.name + R"(=[[{"a":1}]])"}), key.name),
                      key.name);
    }
}

TEST_CASE("an invalid config file is rejected with its location") {
    const std::pair<std::string, const char*> cases[] = {
        {"{\n\"data\": {\"path\": \"t\",}}", "line 2"},
        {R"({"data": {"path": "C:\data"}})", "backslash"},
        {R"({"data": {"path": "t"}, "data": {"label": "g"}})", "duplicate"},
        {R"({"data": {"path": "t"}, "train": {"seed": 1}, "train.seed": 2})", "duplicate key"},
        {R"({"train": {"epochs": 1e999}})", "overflow"},
        {"[1]", "must be an object"},
        {"{}", "data.path is missing"},
        {"", "complete"},
        {std::string(100000, '['), "nesting depth"},
        {std::string("\xff\xfe{\0}\0", 6), "UTF-8"},
    };
    for (const auto& [text, expected] : cases) {
        const std::string message = get_parse_error({}, text);
        CHECK_MESSAGE(contains(message, expected), message);
        CHECK_MESSAGE(contains(message, "job.json"), message);
    }
}

}  // namespace
}  // namespace rung::testing
