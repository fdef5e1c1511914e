// A run's split.csv, by which `evaluate` finds the split of each sample.
#pragma once

#include <filesystem>
#include <unordered_set>
#include <vector>

#include "data/readers/hash_tables.h"
#include "data/schema/label_encoder.h"
#include "data/schema/split.h"

namespace rung {

struct SplitEntry {
    std::uint64_t hash = 0;
    std::int32_t label = -1;  // may be -1 in the test split
    Split split = Split::train;
    std::string group;
};

std::vector<SplitEntry> read_split_csv(const std::filesystem::path& path,
                                       const LabelEncoder& encoder);

// Identical table rows may be in different splits, so each entry matches one sample only.
class SplitManifest {
public:
    explicit SplitManifest(std::vector<SplitEntry> entries);

    // Call it once per sample, in any order. A sample that was not in the run has no split. An
    // extra duplicate of a training or validation input gets that input's split.
    std::optional<Split> match_sample(std::uint64_t hash, std::int32_t label);

    // Whether the group was in the training or validation split.
    bool was_group_used_for_fitting(const std::string& group) const {
        return fitted_groups_.contains(group);
    }

private:
    struct Duplicates {
        std::int32_t head = -1;             // of the linked list of unmatched entries
        std::optional<Split> fitted_split;  // train or validation, if any entry is in either
    };

    std::int32_t& find_slot(std::uint64_t hash) {
        return index_.find_slot(hash, [&](std::int32_t i) { return entries_[i].hash; });
    }

    std::vector<SplitEntry> entries_;
    HashIndex index_;
    std::vector<Duplicates> duplicates_;  // at the index that `index_` has for their hash
    std::vector<std::int32_t> next_;      // each entry's successor, or -1
    std::unordered_set<std::string> fitted_groups_;
};

}  // namespace rung
