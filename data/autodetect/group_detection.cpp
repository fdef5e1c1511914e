// File names often contain a patient ID: 9000099L and 9000099R, or 10_left and 10_right. The
// candidates are a name's numbers from the left, and then its directory. A counter that restarts in
// each class or split (cat/1.jpg, dog/1.jpg) also forms small sets, but is not a group.
#include "data/autodetect/group_detection.h"

#include <algorithm>
#include <map>
#include <set>

#include "data/schema/column_names.h"
#include "engine/core/format.h"

namespace rung {
namespace {

constexpr int max_candidate_numbers = 3;
constexpr Index min_shared_keys = 5;
constexpr Index max_mean_group_size = 50;

using Keys = std::vector<std::string>;  // one per image; empty where the pattern does not match

struct KeyCounts {
    Index matched = 0;
    Index distinct = 0;
    Index shared = 0;  // keys that several images have
};

KeyCounts count_keys(const Keys& keys, const SampleManifest& manifest) {
    // A file that is listed twice counts once.
    std::map<std::string, std::set<std::string_view>> members;
    for (Index i = 0; i < manifest.size(); ++i)
        if (!keys[i].empty()) members[keys[i]].insert(manifest.images[i].relative_path);
    KeyCounts counts{.distinct = std::ssize(members)};
    for (const auto& [key, paths] : members) {
        counts.matched += std::ssize(paths);
        counts.shared += paths.size() > 1 ? 1 : 0;
    }
    return counts;
}

bool has_many_small_groups(const KeyCounts& counts, Index image_count) {
    return 2 * counts.matched > image_count && counts.shared >= min_shared_keys &&
           20 * counts.shared >= counts.distinct &&
           counts.matched <= max_mean_group_size * counts.distinct;
}

// The labels of a predefined test split must not affect the result.
bool has_usable_label(const SampleManifest& manifest, Index i) {
    return !manifest.labels[i].empty() &&
           (manifest.splits.empty() || manifest.splits[i] != Split::test);
}

bool has_one_label_per_key(const Keys& keys, const SampleManifest& manifest) {
    std::map<std::string_view, std::string_view> labels;
    for (Index i = 0; i < manifest.size(); ++i) {
        if (keys[i].empty() || !has_usable_label(manifest, i)) continue;
        if (labels.try_emplace(keys[i], manifest.labels[i]).first->second != manifest.labels[i])
            return false;
    }
    return true;
}

// The path without `number`, its extension and any split name.
std::string make_series_key(const std::string& path, const std::string& number) {
    std::string stem = std::filesystem::path(path).replace_extension().string();
    const std::size_t offset = stem.rfind(number);
    if (offset != std::string::npos) std::fill_n(&stem[offset], number.size(), ' ');
    std::string key = "/";
    for (const std::string& word : split_words(stem)) key += parse_split(word) ? "" : word + "/";
    return key;
}

bool is_sequence_number(const Keys& numbers, const SampleManifest& manifest) {
    Keys series(manifest.size());
    std::map<std::string, std::set<double>> series_values;
    for (Index i = 0; i < manifest.size(); ++i) {
        if (numbers[i].empty()) continue;
        series[i] = make_series_key(manifest.images[i].relative_path, numbers[i]);
        series_values[series[i]].insert(parse_number(numbers[i]).value_or(0));
    }
    double value_count = 0;
    double range = 0;
    for (const auto& [key, values] : series_values) {
        value_count += double(values.size());
        range += *values.rbegin() - std::min(*values.begin(), 1.0) + 1;
    }
    return range <= 1.5 * value_count &&
           (series_values.size() == 1 || has_one_label_per_key(series, manifest));
}

// Directories such as 0, 1, 2 or 1930s may be the classes.
bool is_class_key(const Keys& keys, const SampleManifest& manifest) {
    std::set<std::string_view> distinct_keys;
    std::set<std::string_view> labels;
    for (Index i = 0; i < manifest.size(); ++i) {
        if (!has_usable_label(manifest, i)) continue;
        distinct_keys.insert(keys[i]);
        labels.insert(manifest.labels[i]);
    }
    return distinct_keys.size() <= labels.size() && has_one_label_per_key(keys, manifest);
}

// Empty if there is none.
std::string find_group_pattern(const SampleManifest& manifest) {
    for (int skipped = 0; skipped < max_candidate_numbers; ++skipped) {
        const auto prefix = skipped == 0 ? "" : format_text("(?:[0-9]+[^/0-9]+){{{}}}", skipped);
        const std::string pattern = format_text("(?:^|/)[^/0-9]*{}([0-9]+)[^/]*$", prefix);
        const Keys keys = read_field(manifest, {.pattern = pattern}, "data.group");
        const KeyCounts counts = count_keys(keys, manifest);
        // The numbers after a per-file ID are attributes, such as an age.
        if (counts.shared == 0) break;
        if (has_many_small_groups(counts, manifest.size()) && !is_class_key(keys, manifest) &&
            !is_sequence_number(keys, manifest))
            return pattern;
        if (20 * counts.shared < counts.distinct) break;
    }
    const std::string pattern = "([^/]*[0-9][^/]*)/[^/]*$";  // the parent directory
    const Keys keys = read_field(manifest, {.pattern = pattern}, "data.group");
    const bool has_groups = has_many_small_groups(count_keys(keys, manifest), manifest.size());
    return has_groups && !is_class_key(keys, manifest) ? pattern : "";
}

}  // namespace

FieldSelector detect_group_field(const SampleManifest& manifest,
                                 std::span<const ColumnProfile> profiles,
                                 const DataOptions& options) {
    if (const std::optional<Table>& table = manifest.table) {
        const Keys roles = {options.label.column, options.image.column, options.split_column};
        const auto columns =
            list_other_columns(*table, {roles, options.features, options.categorical});
        if (const std::optional<Index> column = find_group_column(*table, profiles, columns))
            return {.column = table->columns[*column]};
    }
    return {.pattern = manifest.has_image_paths() ? find_group_pattern(manifest) : ""};
}

}  // namespace rung
