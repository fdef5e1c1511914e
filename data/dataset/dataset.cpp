#include "data/dataset/dataset.h"

#include <algorithm>

#include "data/dataset/encode_rows.h"
#include "data/dataset/groups.h"
#include "data/readers/diagnostics.h"
#include "data/readers/hash_tables.h"
#include "engine/core/platform.h"

namespace rung {
namespace {

using Indices = std::vector<std::int32_t>;

void check_training_classes(Dataset& dataset, const Indices& training) {
    const std::vector<std::string>& classes = dataset.get_label_encoder().classes;
    std::vector<bool> is_present(classes.size());
    for (const std::int32_t sample : training) is_present[dataset.labels[sample]] = true;
    std::vector<std::string> absent;
    for (std::size_t i = 0; i < classes.size(); ++i)
        if (!is_present[i]) absent.push_back(classes[i]);
    if (classes.size() - absent.size() < 2) {
        throw make_data_error("the training split has only one class, {}; expected at least 2",
                              quote_text(classes[dataset.labels[training[0]]]))
            .with_location(dataset.samples->source_name)
            .with_hint("Add samples of another class, or check data.label and data.bins.");
    }
    if (absent.empty()) return;
    dataset.diagnostics.push_back("Classes with no training sample: " + quote_list(absent) + ".");
}

// One-hot encoding can turn a short cell into a thousand features.
void check_feature_memory(const SampleSet& samples, const ColumnTransformer& transformer) {
    const Index feature_count = transformer.get_feature_count();
    const Index byte_count = samples.size() * feature_count * get_element_size(DType::f32);
    if (byte_count <= get_memory_limit()) return;
    const auto widest =
        std::ranges::max_element(transformer.columns, {}, &FeatureColumn::get_feature_count);
    throw make_data_error("{} of {} features need {} MB, but the memory limit is {} MB",
                          format_count(samples.size(), "row"), feature_count, byte_count >> 20,
                          get_memory_limit() >> 20)
        .with_location(samples.source_name)
        .with_hint("Use fewer rows, or add columns to data.ignore; the widest is {}, with {}.",
                   quote_text(widest->name), format_count(widest->get_feature_count(), "feature"));
}

// Each overload fits its transform to the training samples, and sets `dataset.hashes`.
PreparedInputs prepare_input(Dataset& dataset, ColumnTransformer& transformer,
                             const Indices& training, int threads) {
    const SampleSet& samples = *dataset.samples;
    std::vector<Index> rows;
    rows.reserve(training.size());
    for (const std::int32_t sample : training) rows.push_back(samples.rows[sample]);
    TableView view{samples.table, rows, samples.feature_columns, samples.numbers};
    fit_column_transformer(transformer, view, threads);
    check_feature_memory(samples, transformer);
    view.rows = samples.rows;
    EncodedRows encoded = encode_rows(transformer, view, threads);
    dataset.hashes = std::move(encoded.hashes);

    std::vector<std::string> imputed;
    for (const FeatureColumn& column : transformer.columns)
        if (column.add_indicator) imputed.push_back(column.name);
    if (!imputed.empty()) {
        dataset.diagnostics.push_back(format_text(
            "Missing cells are imputed from the training split, with an indicator, in {}.",
            quote_list(imputed)));
    }
    const Index unique_count = count_disjoint_sets(find_first_duplicates(dataset.hashes));
    report_count(
        dataset.diagnostics, samples.size() - unique_count, "row",
        "Found {} identical to an earlier row in every feature; such rows may be in any split.");
    return {encoded.features};
}

PreparedInputs prepare_input(Dataset& dataset, ImageTransform& transform, const Indices& training,
                             int /*threads*/) {
    const SampleSet& samples = *dataset.samples;
    std::vector<int> max_values;  // -1 for an 8-bit or unreadable image
    for (const ImageResult& image : samples.images) {
        dataset.hashes.push_back(image ? image->hash : 0);
        max_values.push_back(image ? image->max_value_16bit : -1);
    }
    int training_max = -1;
    for (const auto sample : training) training_max = std::max(training_max, max_values[sample]);
    if (training_max >= 0) transform.white_level_16bit = compute_white_level(training_max);
    PreparedInputs input{samples.image_cache};
    for (Index i = 0; i < samples.size(); ++i) {
        try {
            input.gains.push_back(transform.compute_gain(max_values[i]));
        } catch (const Error& error) {
            throw error.with_location(escape_control_characters(samples.names[i]));
        }
    }
    if (training_max < 0) return input;
    const int white_level = transform.white_level_16bit;
    dataset.diagnostics.push_back(
        format_text("16-bit images share the white level {}.", white_level));
    const auto is_clipped = [&](int value) { return value > white_level; };
    report_clipped_images(dataset.diagnostics, std::ranges::count_if(max_values, is_clipped),
                          white_level);
    // A few files of another bit depth, or with a burned-in label, can raise the white level.
    const auto is_dim = [&](int value) { return value > 0 && 8 * value < white_level; };
    const Index brightest = std::ranges::max_element(max_values) - max_values.begin();
    report_count(
        dataset.diagnostics, std::ranges::count_if(max_values, is_dim), "image",
        "At that level, {} will be nearly black. Check the bit depth of the brightest, {}.",
        quote_text(samples.names[brightest]));
    return input;
}

std::string describe_grouping(const SampleSet& samples) {
    const char* suffix = samples.schema.has_images() ? " Identical images are in one split." : "";
    if (!samples.grouping.empty()) {
        return format_text("Grouping: {} by {}, each in one split only.{}",
                           format_count(count_disjoint_sets(samples.groups), "group"),
                           samples.grouping, suffix);
    }
    const char* reason = samples.schema.options.independent ? "is null" : "can name a patient ID";
    return format_text("Grouping: no groups; samples are treated as independent (data.group {}).{}",
                       reason, suffix);
}

}  // namespace

Indices Dataset::get_split_indices(Split split) const {
    Indices indices;
    for (std::int32_t i = 0; i < std::ssize(splits); ++i)
        if (splits[i] == split) indices.push_back(i);
    return indices;
}

Dataset make_dataset(std::shared_ptr<const SampleSet> samples, const SplitOptions& options,
                     int threads) {
    Dataset dataset{.schema = samples->schema,
                    .labels = samples->labels,
                    .groups = samples->groups,
                    .diagnostics = samples->diagnostics,
                    .split_description = describe_grouping(*samples)};
    dataset.splits = assign_splits(*samples, options, dataset.diagnostics);
    dataset.samples = std::move(samples);
    const Indices training = dataset.get_split_indices(Split::train);
    check_training_classes(dataset, training);
    for (InputSpec& spec : dataset.schema.preprocessing.inputs) {
        dataset.inputs.push_back(std::visit(
            [&](auto& transform) { return prepare_input(dataset, transform, training, threads); },
            spec.transform));
    }
    return dataset;
}

Indices find_first_duplicates(std::span<const std::uint64_t> hashes) {
    HashIndex index(hashes.size());
    Indices firsts(hashes.size());
    for (std::int32_t i = 0; i < std::ssize(hashes); ++i) {
        std::int32_t& first = index.find_slot(hashes[i], [&](Index j) { return hashes[j]; });
        if (first < 0) first = i;
        firsts[i] = first;
    }
    return firsts;
}

std::string format_split_csv(const Dataset& dataset) {
    const std::vector<std::string>& groups = dataset.samples->group_names;
    const std::vector<std::string>& classes = dataset.get_label_encoder().classes;
    std::string text = groups.empty() ? "input,side,label,hash\n" : "input,side,label,hash,group\n";
    for (Index i = 0; i < std::ssize(dataset.splits); ++i) {
        text += format_text("{},{},{},{:016x}", escape_csv_cell(dataset.get_sample_name(i)),
                            to_string(dataset.splits[i]),
                            escape_csv_cell(classes[dataset.labels[i]]), dataset.hashes[i]);
        text += groups.empty() ? "\n" : "," + escape_csv_cell(groups[i]) + "\n";
    }
    return text;
}

}  // namespace rung
