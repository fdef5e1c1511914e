#include "data/dataset/groups.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <unordered_map>

#include "data/readers/diagnostics.h"

namespace rung {
namespace {

// Union-find, with path halving. The root of a set is its lowest element.
std::int32_t find_root(std::vector<std::int32_t>& parents, std::int32_t item) {
    while (parents[item] != item) item = parents[item] = parents[parents[item]];
    return item;
}

void detect_group_leakage(SampleSet& samples, const SampleManifest& manifest) {
    std::map<std::int32_t, Index> leaks;  // a group's first sample, and one in another split
    for (Index i = 0; i < samples.size(); ++i)
        if (samples.splits[i] != samples.splits[samples.groups[i]])
            leaks.emplace(samples.groups[i], i);
    if (leaks.empty()) return;
    std::vector<std::string> names;
    for (const auto& [group, sample] : leaks) names.push_back(manifest.groups[samples.rows[group]]);
    const auto [first, second] = *leaks.begin();
    std::string message = format_text(
        "data leakage: group {} ({}) is in the {} split here and in the {} split at {}",
        quote_text(names[0]), samples.grouping, to_string(samples.splits[second]),
        to_string(samples.splits[first]), manifest.format_location(samples.rows[first]));
    names.erase(names.begin());
    if (!names.empty()) message += "; also leaking: " + quote_list(names);
    samples.errors.push_back(
        {ErrorCode::invalid_data, manifest.format_location(samples.rows[second]), message,
         "Move each group to one split, set data.split to {\"validation\": 0.12, \"test\": "
         "0.2} for a new split, or set data.group to null if the samples are independent."});
}

}  // namespace

Index count_disjoint_sets(std::span<const std::int32_t> first_members) {
    Index count = 0;
    for (Index i = 0; i < std::ssize(first_members); ++i) count += first_members[i] == i ? 1 : 0;
    return count;
}

void assign_groups(SampleSet& samples, const SampleManifest& manifest) {
    // A group's ID is the index of its first sample.
    samples.groups.resize(samples.size());
    std::ranges::iota(samples.groups, 0);
    if (manifest.groups.empty()) return;
    std::unordered_map<std::string, std::int32_t> ids;
    for (Index i = 0; i < samples.size(); ++i) {
        const std::string& key =
            samples.group_names.emplace_back(make_group_key(manifest.groups[samples.rows[i]]));
        if (!key.empty()) samples.groups[i] = ids.try_emplace(key, i).first->second;
    }
    report_count(samples.diagnostics, std::ranges::count(samples.group_names, std::string()),
                 "sample", "The group is missing for {}, so each is a separate group.");
    detect_group_leakage(samples, manifest);
}

void merge_duplicate_images(SampleSet& samples) {
    std::vector<Split>& splits = samples.splits;
    std::unordered_map<std::uint64_t, Index> originals;  // the first copy in the last split
    for (Index i = 0; i < samples.size(); ++i) {
        if (splits[i] == Split::unused) continue;
        Index& original = originals.try_emplace(samples.images[i]->hash, i).first->second;
        if (splits[i] > splits[original]) original = i;
    }
    // Each group ID is the index of a sample in that group, so the IDs are a union-find forest.
    std::vector<std::int32_t>& groups = samples.groups;
    std::vector<std::string> duplicates, leaks, conflicts;
    for (Index i = 0; i < samples.size(); ++i) {
        const Index original = splits[i] == Split::unused ? i : originals[samples.images[i]->hash];
        if (original == i) continue;
        if (splits[i] == splits[original]) {
            const auto [low, high] =
                std::minmax({find_root(groups, i), find_root(groups, original)});
            groups[high] = low;
            duplicates.push_back(samples.names[i]);
        } else {
            splits[i] = Split::unused;
            leaks.push_back(samples.names[i]);
        }
        if (samples.labels[i] != samples.labels[original]) conflicts.push_back(samples.names[i]);
    }
    for (std::int32_t& group : groups) group = find_root(groups, group);
    const auto report_images = [&](const char* verb, const auto& names, const char* detail) {
        report_count(samples.diagnostics, std::ssize(names), "duplicate image", "{1} {0} {2}: {3}.",
                     verb, detail, quote_list(names, 6));
    };
    report_images("Kept", duplicates, "in the split of the first copy");
    report_images("Excluded", leaks, "that would leak into the validation or test split");
    report_images("Found", conflicts, "with conflicting labels");
}

}  // namespace rung
