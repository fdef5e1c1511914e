// The options that `rung init` infers, in addition to those that loading infers.
#pragma once

#include "data/readers/data_options.h"
#include "data/readers/data_source.h"

namespace rung {

struct InferredOptions {
    DataOptions options;
    DataSource source;  // a directory may be replaced by a subdirectory or a table in it
    std::vector<std::string> diagnostics;  // one per inferred option
};

// Infers a directory's table, the header, the label column and the order of numbered class names.
// An ambiguity is an error that names the key to set.
InferredOptions infer_data_options(const DataOptions& options, const DataSource& source,
                                   bool has_explicit_header, int threads);

}  // namespace rung
