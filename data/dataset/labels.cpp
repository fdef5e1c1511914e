#include "data/dataset/labels.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>
#include <set>

#include "data/autodetect/label_detection.h"
#include "data/dataset/groups.h"
#include "data/readers/hash_tables.h"
#include "engine/core/error.h"
#include "engine/core/parallel.h"

namespace rung {
namespace {

struct LabelCount {
    Index first_row = 0;
    Index count = 0;
};
using LabelCounts = std::map<std::string, LabelCount>;

LabelCounts count_non_test_labels(const SampleSet& samples, const SampleManifest& manifest) {
    StringCache<LabelCount> counts;
    for (Index i = 0; i < samples.size(); ++i) {
        if (samples.splits[i] == Split::test) continue;
        const Index row = samples.rows[i];
        ++counts.try_emplace(manifest.labels[row], LabelCount{row}).first.value().count;
    }
    return {counts.begin(), counts.end()};
}

// Text in up to 10% of otherwise numeric labels is an error, not a set of named classes.
void check_numeric_labels(const LabelCounts& counts, const SampleManifest& manifest) {
    Index total_count = 0;
    Index text_count = 0;
    Index first_row = manifest.size();
    for (const auto& [label, entry] : counts) {
        total_count += entry.count;
        if (parse_number(label)) continue;
        text_count += entry.count;
        first_row = std::min(first_row, entry.first_row);
    }
    if (text_count == 0 || 10 * text_count > total_count) return;
    throw make_data_error("the label {} is text; expected a number, like the other labels",
                          quote_text(manifest.labels[first_row]))
        .with_location(manifest.format_location(first_row))
        .with_hint("Correct it, add it to data.missing, or list all classes in data.classes.");
}

void detect_missing_codes(SampleSet& samples, const LabelCounts& counts,
                          const SampleManifest& manifest) {
    std::map<double, Index> first_rows;
    for (const auto& [label, entry] : counts)
        if (const auto number = parse_number(label)) first_rows.emplace(*number, entry.first_row);
    const std::vector<double> values(std::from_range, std::views::keys(first_rows));
    std::vector<double> codes = find_leading_missing_codes(values);
    codes.append_range(find_leading_missing_codes({values.rbegin(), values.rend()}));
    if (codes.empty()) return;
    std::string list;
    for (const double code : codes) list += (list.empty() ? "" : ", ") + format_number(code);
    samples.errors.push_back(
        {ErrorCode::invalid_data, manifest.format_location(first_rows[codes[0]]),
         format_text("the label {} is an outlier, and may be a missing-value code",
                     format_number(codes[0])),
         "Set data.missing=[" + list + "], or list all classes in data.classes."});
}

bool is_leaking_feature(const SampleSet& samples, Index column, Index group_count) {
    constexpr Index sample_size = 20'000;
    constexpr double missing = -HUGE_VAL;
    const ConvertOptions& options = samples.table.convert_options;
    std::vector<LabeledValue> rows;
    for (Index i = 0; i < samples.size(); i += ceil_div(samples.size(), sample_size)) {
        if (samples.splits[i] == Split::test || samples.labels[i] < 0) continue;
        const std::string_view cell = samples.table.get_cell(samples.rows[i], column);
        const double number = options.is_missing(cell) ? missing : options.parse_cell_number(cell);
        rows.push_back({std::isnan(number) ? double(hash_bytes(normalize_name(cell))) : number,
                        samples.labels[i], samples.groups[i]});
    }
    // The network has missing-value indicators, so test with and without the missing cells.
    const int class_count = samples.schema.get_class_count();
    if (is_label_determined(rows, class_count, group_count)) return true;
    return std::erase_if(rows, [&](const LabeledValue& row) { return row.value == missing; }) > 0 &&
           is_label_determined(rows, class_count, group_count);
}

// The inferred classes, with each unknown label that is one step past either end; empty if none is.
std::vector<std::string> extend_classes(const std::vector<std::string>& classes,
                                        const StringCache<std::int32_t>& class_indices) {
    const auto get_value = [&](Index i) { return parse_number(classes[i]).value_or(NAN); };
    const Index last = std::ssize(classes) - 1;
    std::set<double> unknown;
    for (const auto& [label, index] : class_indices)
        if (const auto number = parse_number(label); number && index < 0) unknown.insert(*number);
    std::vector<std::string> extended = classes;
    if (const double below = 2 * get_value(0) - get_value(1); unknown.contains(below))
        extended.insert(extended.begin(), format_number(below));
    if (const double above = 2 * get_value(last) - get_value(last - 1); unknown.contains(above))
        extended.push_back(format_number(above));
    return extended == classes ? std::vector<std::string>() : extended;
}

}  // namespace

Error make_unknown_label_error(const std::string& location, std::string_view label,
                               const LabelEncoder& encoder) {
    return make_data_error("the label {} is outside the scale {}", quote_text(label),
                           encoder.to_string())
        .with_location(location);
}

void encode_labels(SampleSet& samples, const SampleManifest& manifest) {
    const DataOptions& options = samples.schema.options;
    const LabelCounts counts = count_non_test_labels(samples, manifest);
    if (options.classes.empty()) {
        check_numeric_labels(counts, manifest);
        detect_missing_codes(samples, counts, manifest);
    }
    const std::vector<std::string> labels(std::from_range, std::views::keys(counts));
    const LabelEncoder& encoder = samples.schema.preprocessing.label_encoder =
        fit_label_encoder(labels, options.classes, options.bins, samples.source_name);

    StringCache<std::int32_t> class_indices;
    std::optional<Error> error;  // for the first unknown label
    Index unknown_count = 0;     // of distinct labels
    samples.labels.reserve(samples.size());
    for (const Index row : samples.rows) {
        const std::string& label = manifest.labels[row];
        samples.labels.push_back(get_or_compute_entry(class_indices, label, [&] {
            const std::optional<int> index = encoder.find_class_index(label);
            if (!index && unknown_count++ == 0)
                error = make_unknown_label_error(manifest.format_location(row), label, encoder);
            return index.value_or(-1);
        }));
        if (unknown_count <= max_classes) continue;
        throw error->with_hint(
            "So are {} or more other values. Set data.bins, or check data.label.", max_classes);
    }
    if (!error) return;
    const bool is_test_only = options.classes.empty() && options.bins.empty();
    if (is_test_only) samples.extended_classes = extend_classes(encoder.classes, class_indices);
    std::string list;
    for (const auto& name : samples.extended_classes) list += (list.empty() ? "=[" : ",") + name;
    error = error->with_hint("{}Correct it, add it to data.missing, or list it in data.classes{}.",
                             is_test_only ? "The scale is inferred without the test split. " : "",
                             list.empty() ? "" : list + "]");
    samples.errors.push_back(error->get_diagnostic());
}

void detect_target_leakage(SampleSet& samples, int threads) {
    const std::vector<Index>& columns = samples.feature_columns;
    const Index group_count = count_disjoint_sets(samples.groups);
    std::vector<char> is_leaking(columns.size());
    parallel_for(threads, std::ssize(columns), [&](Index i, int) {
        is_leaking[i] = is_leaking_feature(samples, columns[i], group_count) ? 1 : 0;
    });
    for (std::size_t i = 0; i < columns.size(); ++i) {
        if (is_leaking[i] == 0) continue;
        samples.errors.push_back(
            {ErrorCode::invalid_data, samples.source_name,
             format_text("target leakage: column {} alone almost determines the label",
                         quote_text(samples.table.columns[columns[i]])),
             "Add it to data.ignore or, if it is known at prediction time, list it in "
             "data.features with the other features."});
    }
}

}  // namespace rung
