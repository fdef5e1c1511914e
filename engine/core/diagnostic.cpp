#include "engine/core/diagnostic.h"

namespace rung {

std::string to_string(const Diagnostic& diagnostic) {
    const auto& [code, location, message, hint] = diagnostic;
    return (location.empty() ? "" : location + ": ") + message + (hint.empty() ? "" : ". " + hint);
}

Error::Error(Diagnostic diagnostic)
    : std::runtime_error(to_string(diagnostic)), diagnostic_(std::move(diagnostic)) {}

Error Error::with_location(const std::string& location) const {
    const auto& [code, inner, message, hint] = diagnostic_;
    const char* separator = location.empty() || inner.empty() ? "" : ": ";
    return Error({code, location + separator + inner, message, hint});
}

Error Error::with_code(ErrorCode code) const {
    return Error({code, diagnostic_.location, diagnostic_.message, diagnostic_.hint});
}

Error Error::with_hint(std::string hint) const {
    return Error({diagnostic_.code, diagnostic_.location, diagnostic_.message, std::move(hint)});
}

}  // namespace rung
