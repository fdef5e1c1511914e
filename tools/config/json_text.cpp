#include "tools/config/json_text.h"

#include <nlohmann/json.hpp>

#include "engine/core/error.h"
#include "engine/core/files.h"
#include "engine/core/json_checks.h"

namespace rung {
namespace {

template <class Check>
void run_json_check(const std::string& location, const Check& run_check) {
    try {
        run_check();
    } catch (const Error& error) {
        throw error.with_code(ErrorCode::invalid_config).with_location(location);
    }
}

// nlohmann::json has one error id for all syntax errors, so only its `reason` distinguishes them.
const char* get_syntax_hint(std::string_view reason, std::string_view text) {
    if (reason.contains("UTF-8") || text.contains('\0')) return "Save the file as UTF-8.";
    if (reason.contains("backslash") || reason.contains("'\\u'")) {
        return "Write paths with /, or double each backslash.";
    }
    if (reason.contains("unexpected '}'") || reason.contains("unexpected ']'")) {
        return "Remove the trailing comma.";
    }
    if (reason.contains("end of input"))
        return "Check that it is complete, with every { and [ closed.";
    return "Put keys and strings in ASCII double quotes, with commas between entries.";
}

}  // namespace

Json read_json(const std::filesystem::path& file) {
    if (std::error_code ignored; std::filesystem::is_regular_file(file, ignored)) {
        run_json_check(file, [&] { check_json_size(std::filesystem::file_size(file)); });
    }
    const std::string text = read_file(file);
    run_json_check(file, [&] { check_json_limits(text); });
    try {
        return Json::parse(text, nullptr, /*allow_exceptions=*/true, /*ignore_comments=*/true);
    } catch (const Json::exception& error) {
        // Removes the id from "[json.exception.parse_error.101] parse error at line 3, ...".
        std::string_view reason = error.what();
        reason.remove_prefix(reason.find("] ") + 2);
        throw make_config_error("{} is not valid JSON: {}", file.string(), reason.substr(0, 300))
            .with_hint(get_syntax_hint(reason, text));
    }
}

Json parse_json_or_string(const std::string& text) {
    run_json_check(override_location, [&] { check_json_limits(text); });
    const Json json = Json::parse(text, nullptr, /*allow_exceptions=*/false);
    // A number stays a string, since it may name a file or a column. Number parsers accept strings.
    return json.is_discarded() || json.is_number() ? Json(text) : json;
}

std::string format_compact_json(const Json& json) {
    return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string format_truncated_json(const Json& json) {
    constexpr std::size_t max_length = 200;
    const std::string text = format_compact_json(json);
    return text.size() <= max_length ? text : text.substr(0, max_length) + "...";
}

std::string format_json_file(const Json& json) {
    return json.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace rung
