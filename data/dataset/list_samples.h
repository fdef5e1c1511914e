// Lists the training data, of any source kind, with the separate validation and test sources.
#pragma once

#include "data/readers/data_options.h"
#include "data/readers/sample_manifest.h"

namespace rung {

struct ListedSamples {
    SampleManifest manifest;  // with image paths resolved; `options.label` is not read yet
    DataOptions options;      // the caller's, with the path and the image and split columns set
};

ListedSamples list_samples(const DataOptions& options, const DataSource& source, int threads);

// Whether `source` is the default value, which means `options.path`.
bool is_default_source(const DataSource& source, const DataOptions& options);

}  // namespace rung
