#include "data/dataset/sample_set.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "data/autodetect/feature_selection.h"
#include "data/autodetect/group_detection.h"
#include "data/codecs/image_cache.h"
#include "data/dataset/groups.h"
#include "data/dataset/labels.h"
#include "data/dataset/list_samples.h"
#include "data/readers/diagnostics.h"
#include "data/readers/large_vector.h"

namespace rung {
namespace {

constexpr auto is_empty = std::ranges::empty;

void read_labels(SampleManifest& manifest, const DataOptions& options) {
    if (!options.label.empty()) {
        manifest.labels = read_field(manifest, options.label, "data.label");
    } else if (manifest.table) {
        throw make_config_error("data.label is not set; expected one of the columns {}",
                                quote_list(manifest.table->columns, 30))
            .with_location(get_source_name(manifest.path));
    }
    // A table's missing cells are already empty.
    if (!manifest.table || !options.label.pattern.empty()) {
        const ConvertOptions convert_options{options.missing};
        for (std::string& label : manifest.labels)
            if (convert_options.is_missing(label)) label.clear();
    }
    if (!std::ranges::all_of(manifest.labels, is_empty)) return;
    const std::string hint =
        !options.label.pattern.empty()
            ? format_text("The pattern in data.label must match paths such as {}.",
                          quote_text(manifest.images[0].relative_path))
        : manifest.table ? "Fill the column, or check data.label and data.missing."
        : manifest.images[0].pixels
            ? "Add a label array, such as train_labels."
            : "Use a directory per class or a table, or set data.label to {\"pattern\": ...}.";
    throw make_data_error("0 of {} samples have a label; expected at least 1", manifest.size())
        .with_location(get_source_name(manifest.path))
        .with_hint(hint);
}

// `group` is `data.group` if `is_explicit`, and was inferred otherwise.
void read_groups(SampleSet& samples, SampleManifest& manifest, const FieldSelector& group,
                 bool is_explicit) {
    manifest.groups = read_field(manifest, group, "data.group");
    samples.grouping = group.pattern.empty() ? "column " + quote_text(group.column)
                       : is_explicit         ? "the pattern " + quote_text(group.pattern)
                                             : "a number in the image paths";
    if (!is_explicit) {
        samples.diagnostics.push_back(format_text(
            "Selected {} as the group, such as {}; set data.group to another field, or to null.",
            samples.grouping, quote_text(*std::ranges::find_if_not(manifest.groups, is_empty))));
    } else if (!group.pattern.empty()) {
        const Index i = std::ranges::find_if(manifest.groups, is_empty) - manifest.groups.begin();
        if (i == manifest.size()) return;
        throw make_data_error(
            "data.group pattern {} does not match {}; expected a match in every path",
            quote_text(group.pattern), quote_text(manifest.images[i].relative_path))
            .with_location(manifest.format_location(i))
            .with_hint("Correct the pattern or the file name.");
    }
}

void select_labeled_rows(SampleSet& samples, const SampleManifest& manifest) {
    reserve_with_huge_pages(samples.rows, manifest.size());
    samples.has_predefined_split = !manifest.splits.empty();
    Index unlabeled_count = 0;
    for (Index row = 0; row < manifest.size(); ++row) {
        const Split split = samples.has_predefined_split ? manifest.splits[row] : Split::train;
        if (split == Split::unused) continue;
        unlabeled_count += manifest.labels[row].empty() ? 1 : 0;
        if (manifest.labels[row].empty()) continue;
        samples.rows.push_back(row);
        if (!manifest.names.empty()) samples.names.push_back(manifest.names[row]);
        samples.splits.push_back(split);
    }
    report_count(samples.diagnostics, unlabeled_count, manifest.table ? "row" : "image",
                 "Excluded {} with no label.");
    if (std::ranges::contains(samples.splits, Split::train)) return;
    throw make_data_error("the train split has 0 labeled samples; expected at least 1")
        .with_location(samples.source_name)
        .with_hint("Assign some labeled samples to train, or set data.split to fractions.");
}

ImageTransform make_image_transform(const DataOptions& options, const SampleManifest& manifest) {
    const Tensor& pixels = manifest.images[0].pixels;
    const ImageSize size = options.size.value_or(
        pixels ? ImageSize{pixels.get_shape()[1], pixels.get_shape()[0]} : ImageSize{});
    const std::string source = get_source_name(manifest.path);
    if (std::max(size.width, size.height) > max_network_side) {
        throw make_config_error("data.size must be at most {} pixels per side, got {}x{}",
                                max_network_side, size.width, size.height)
            .with_location(source);
    }
    if (!options.region.empty() && !is_valid_region(options.region)) {
        throw make_config_error(
            "data.region must be [left, top, right, bottom] in [0, 1] with "
            "left < right and top < bottom, got {}",
            options.region)
            .with_location(source);
    }
    if (!options.features.empty()) {
        throw make_config_error("data.features must be empty for an image model, got {}",
                                quote_list(options.features))
            .with_location(source)
            .with_hint("Remove data.features or data.image.");
    }
    const ImageSize stored_size{std::lround(double(size.width) / options.augment.crop),
                                std::lround(double(size.height) / options.augment.crop)};
    return {size, stored_size, options.region, options.fundus};
}

// Reports every unreadable image, grouped by error.
void exclude_unreadable_images(SampleSet& samples, const SampleManifest& manifest) {
    std::map<std::string, std::string> files_by_error;
    Index count = 0;
    for (Index i = 0; i < samples.size(); ++i) {
        if (samples.images[i]) continue;
        std::string& files = files_by_error[to_string(samples.images[i].error())];
        files += "\n    " + escape_control_characters(samples.names[i]);
        if (manifest.table) files += " (" + manifest.format_location(samples.rows[i]) + ")";
        samples.splits[i] = Split::unused;
        ++count;
    }
    if (count == 0) return;
    std::string list;
    for (const auto& [error, files] : files_by_error)
        list += "\n  " + escape_control_characters(error) + files;
    if (samples.schema.options.skip_unreadable) {
        report_count(samples.diagnostics, count, "unreadable image", "Skipped {}:{}", list);
    } else {
        samples.errors.push_back(
            {ErrorCode::invalid_data, samples.source_name,
             format_count(count, "image") + " cannot be read",
             "Replace or remove them, or set data.skip_unreadable to true." + list});
    }
}

void decode_images(SampleSet& samples, const SampleManifest& manifest, int threads) {
    std::vector<ImageSource> sources;
    for (const Index row : samples.rows) sources.push_back(manifest.images[row]);
    for (const ImageSource& source : sources) samples.files.push_back(source.file.value_or(""));
    const ImageTransform& transform = *samples.schema.preprocessing.find_image_transform();
    samples.image_cache = allocate_image_cache(
        compute_image_cache_type(sources, transform, threads), samples.schema.options.memory_mb);
    samples.images = decode_images_into(samples.image_cache, sources, transform, threads);
    exclude_unreadable_images(samples, manifest);
    merge_duplicate_images(samples);
}

void report_unused_columns(SampleSet& samples, const Table& table, const DataOptions& options) {
    const std::vector<std::string> used = {options.image.column, options.label.column,
                                           options.group.column, options.split_column};
    std::vector<std::string> unused;
    for (const Index column : list_other_columns(table, {used}))
        unused.push_back(table.columns[column]);
    if (unused.empty()) return;
    samples.diagnostics.push_back("Excluded columns, since the model's input is the image: " +
                                  quote_list(unused, max_columns) + ".");
}

SourceSchema make_source_schema(const DataOptions& options, const FieldSelector& group,
                                const std::vector<ColumnProfile>& profiles) {
    Index column_count = options.header ? 0 : std::ssize(profiles);
    while (column_count > 0 && profiles[column_count - 1].non_null_count == 0) --column_count;
    return {options.header,   column_count,    options.delimiter,
            options.encoding, options.missing, options.image,
            options.label,    group,           options.split_column};
}

}  // namespace

SampleSet read_samples(const DataOptions& options, const DataSource& source, DecodePolicy policy,
                       int threads) {
    auto [manifest, listed_options] = list_samples(options, source, threads);
    SampleSet samples{.schema = {std::move(listed_options)},
                      .source_name = get_source_name(manifest.path),
                      .diagnostics = manifest.diagnostics};
    auto& [inferred, preprocessing] = samples.schema;
    read_labels(manifest, options);
    std::vector<ColumnProfile> profiles;
    if (manifest.table) profiles = profile_columns(*manifest.table, threads);

    const FieldSelector group = options.independent ? FieldSelector()
                                : options.group.empty()
                                    ? detect_group_field(manifest, profiles, inferred)
                                    : options.group;
    if (!group.empty()) {
        read_groups(samples, manifest, group, !options.group.empty());
        // data.group requires a pattern that matches every path.
        if (group.pattern.empty() || std::ranges::none_of(manifest.groups, is_empty))
            inferred.group = group;
    }
    select_labeled_rows(samples, manifest);
    encode_labels(samples, manifest);
    assign_groups(samples, manifest);
    preprocessing.source_schema = make_source_schema(inferred, group, profiles);

    if (manifest.images.empty()) {
        samples.table = std::move(*manifest.table);
        FeatureSelection selection = select_features(samples.table, profiles, inferred);
        preprocessing.set_input(std::move(selection.transformer));
        samples.feature_columns = selection.columns;
        for (const Index column : selection.columns)
            samples.numbers.push_back(std::move(profiles[column].values));
        samples.diagnostics.append_range(selection.diagnostics);
        samples.errors.append_range(selection.errors);
        // Listing data.features declares that they do not leak the label.
        if (options.features.empty()) detect_target_leakage(samples, threads);
    } else {
        if (manifest.table) report_unused_columns(samples, *manifest.table, inferred);
        preprocessing.set_input(make_image_transform(options, manifest));
        inferred.size = preprocessing.find_image_transform()->size;
        if (policy == DecodePolicy::always ||
            (policy == DecodePolicy::unless_invalid && samples.errors.empty()))
            decode_images(samples, manifest, threads);
    }
    samples.diagnostics.insert(samples.diagnostics.begin(),
                               "Scale: " + preprocessing.label_encoder.to_string() + ".");
    if (options.bins.empty()) inferred.classes = preprocessing.label_encoder.classes;
    if (!samples.has_predefined_split && !options.split_fractions)
        inferred.split_fractions.emplace();
    return samples;
}

std::shared_ptr<const SampleSet> load_samples(const DataOptions& options, const DataSource& source,
                                              int threads) {
    SampleSet samples = read_samples(options, source, DecodePolicy::unless_invalid, threads);
    if (!samples.errors.empty()) throw Error(samples.errors.front());
    return std::make_shared<const SampleSet>(std::move(samples));
}

}  // namespace rung
