#include "data/dataset/infer_options.h"

#include "data/autodetect/label_detection.h"
#include "data/autodetect/layout_detection.h"
#include "data/dataset/list_samples.h"
#include "engine/core/format.h"

namespace rung {
namespace {

namespace fs = std::filesystem;

InferredOptions infer_file_layout(const DataOptions& options, fs::path path,
                                  bool has_explicit_header) {
    InferredOptions result{options};
    if (detect_source_kind(path) == SourceKind::directory && options.label.pattern.empty()) {
        const bool has_pattern = !options.image.pattern.empty() || !options.group.pattern.empty();
        if (const fs::path inner = has_pattern ? path : find_data_directory(path); inner != path) {
            path = inner;
            result.diagnostics.push_back(
                format_text("Selected the directory {} as data.path.", get_source_name(path)));
        }
        for (const auto& [split, table] : find_split_tables(path, options)) {
            (split == Split::train  ? path
             : split == Split::test ? result.options.test_path
                                    : result.options.validation_path) = table;
            result.diagnostics.push_back(format_text("Selected the table {} for the {} split.",
                                                     get_source_name(table), to_string(split)));
        }
    }
    if (detect_source_kind(path) == SourceKind::table && !has_explicit_header &&
        !has_header_row(path, options)) {
        result.options.header = false;
        result.diagnostics.emplace_back("Found no header row, so columns are named by number.");
    }
    result.source = result.options.path = path;
    return result;
}

}  // namespace

InferredOptions infer_data_options(const DataOptions& options, const DataSource& source,
                                   bool has_explicit_header, int threads) {
    const fs::path* path =
        is_default_source(source, options) ? &options.path : std::get_if<fs::path>(&source);
    InferredOptions result = path != nullptr
                                 ? infer_file_layout(options, *path, has_explicit_header)
                                 : InferredOptions{options, source};
    const auto [manifest, listed_options] = list_samples(result.options, result.source, threads);
    FieldSelector& label = result.options.label;
    if (manifest.table && label.empty()) {
        const auto [column, reason] = detect_label_column(*manifest.table, listed_options, threads);
        label.column = column;
        result.diagnostics.push_back(
            format_text("Selected column {} as the label, {}; set data.label to override it.",
                        quote_text(column), reason));
    }
    if (options.classes.empty() && options.bins.empty()) {
        result.options.classes = order_numbered_classes(
            label.empty() ? manifest.labels : read_field(manifest, label, "data.label"));
        if (!result.options.classes.empty())
            result.diagnostics.emplace_back("Ordered the classes by the numbers in their names.");
    }
    return result;
}

}  // namespace rung
