// The origin of the samples. Data in memory takes the same code path as a CSV or an .npz file.
#pragma once

#include <filesystem>
#include <variant>

#include "data/readers/table_reader.h"
#include "data/schema/text.h"
#include "engine/core/tensor.h"

namespace rung {

struct ImageArray {
    std::string name = "images";      // for messages
    Tensor images;                    // u8 or u16 [N, H, W] or [N, H, W, 1 or 3], in host memory
    std::vector<std::string> labels;  // none, or N; an empty string is a missing label
};

// For a function that also takes DataOptions, the default value means DataOptions::path.
using DataSource = std::variant<std::filesystem::path, Table, ImageArray>;

// An ImageArray has the kind `npz`.
enum class SourceKind { directory, npz, image, table };

SourceKind detect_source_kind(const DataSource& source);

// The path, or the name of data in memory, escaped for messages.
std::string get_source_name(const DataSource& source);

// Applies the options that are independent of parsing to a table in memory: `missing_values`, and
// columns named by number without `header`.
Table apply_table_format(Table table, const TableFormat& format);

}  // namespace rung
