#include "engine/core/json_checks.h"

#include <nlohmann/json.hpp>
#include <set>

namespace rung {
namespace {

using Json = nlohmann::json;

class LimitChecker : public Json::json_sax_t {
public:
    explicit LimitChecker(Index max_keys) : max_keys_(max_keys) {}

    bool null() override { return count_value(); }
    bool boolean(bool /*value*/) override { return count_value(); }
    bool number_integer(number_integer_t /*value*/) override { return count_value(); }
    bool number_unsigned(number_unsigned_t /*value*/) override { return count_value(); }
    bool number_float(double /*value*/, const string_t& /*text*/) override { return count_value(); }
    bool string(std::string& /*value*/) override { return count_value(); }
    bool binary(binary_t& /*value*/) override { return count_value(); }
    bool start_object(std::size_t /*size*/) override { return open_container(); }
    bool start_array(std::size_t /*size*/) override { return open_container(); }
    bool end_object() override { return close_container(); }
    bool end_array() override { return close_container(); }

    bool key(std::string& name) override {
        if (!keys_.back().insert(name).second) {
            const std::string quoted =
                Json(name.substr(0, 200)).dump(-1, ' ', false, Json::error_handler_t::replace);
            throw make_argument_error("duplicate key {} in a JSON object; expected unique keys",
                                      quoted)
                .with_hint("Merge the two entries, or remove one.");
        }
        if (std::ssize(keys_.back()) <= max_keys_) return true;
        throw make_argument_error("a JSON object exceeds the limit of {} keys", max_keys_)
            .with_hint("Remove some keys.");
    }

    bool parse_error(std::size_t /*offset*/, const std::string& /*token*/,
                     const Json::exception& /*error*/) override {
        return false;
    }

private:
    bool count_value() {
        if (++value_count_ <= max_json_values) return true;
        throw make_argument_error("the JSON text exceeds the limit of {} values", max_json_values)
            .with_hint("Shorten its arrays.");
    }

    bool open_container() {
        if (std::ssize(keys_) == max_json_depth) {
            throw make_argument_error("JSON nesting depth exceeds the limit of {}", max_json_depth)
                .with_hint("Flatten the nested arrays and objects.");
        }
        keys_.emplace_back();
        return count_value();
    }

    bool close_container() {
        keys_.pop_back();
        return true;
    }

    Index max_keys_;
    Index value_count_ = 0;
    std::vector<std::set<std::string>> keys_;  // of each open object or array
};

}  // namespace

void check_json_size(std::uint64_t byte_count) {
    if (byte_count <= max_json_bytes) return;
    throw make_argument_error("JSON size of {} bytes exceeds the limit of {} MB", byte_count,
                              max_json_bytes / 1'000'000)
        .with_hint("Check the path.");
}

void check_json_limits(std::string_view text, Index max_keys) {
    check_json_size(text.size());
    LimitChecker checker(max_keys);
    Json::sax_parse(text, &checker, Json::input_format_t::json, /*strict=*/true,
                    /*ignore_comments=*/true);
}

}  // namespace rung
