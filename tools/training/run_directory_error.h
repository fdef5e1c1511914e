#pragma once

#include "engine/core/diagnostic.h"

namespace rung {

// An invalid_argument error that another output directory avoids. The fields tell a front end
// which values of ExistingRunPolicy also avoid it.
struct RunDirectoryError : Error {
    RunDirectoryError(const std::string& message, const std::string& hint_prefix,
                      bool is_overwritable = false, bool is_resumable = false)
        : Error({ErrorCode::invalid_argument, "", message,
                 hint_prefix + ", or use another output directory."}),
          can_overwrite(is_overwritable),
          can_resume(is_resumable) {}

    bool can_overwrite, can_resume;
};

}  // namespace rung
