#include "data/dataset/split_manifest.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "data/autodetect/csv_dialect.h"
#include "data/schema/text.h"
#include "engine/core/error.h"

namespace rung {

std::vector<SplitEntry> read_split_csv(const std::filesystem::path& path,
                                       const LabelEncoder& encoder) {
    const Table table = read_table(path, {.delimiter = ",", .encoding = binary_encoding});
    const Index hash_column = table.require_column("hash", "the split manifest");
    const Index label_column = table.require_column("label", "the split manifest");
    const Index split_column = table.require_column("side", "the split manifest");
    const std::optional<Index> group_column = table.find_column("group");
    const LabelEncoder unbinned{encoder.classes, {}};  // the file's labels are class names
    std::vector<SplitEntry> entries(table.get_row_count());
    StringCache<std::optional<int>> labels;
    StringCache<std::optional<Split>> splits;
    for (Index row = 0; row < table.get_row_count(); ++row) {
        SplitEntry& entry = entries[row];
        const std::string_view hash = table.get_cell(row, hash_column);
        const std::string_view split_name = table.get_cell(row, split_column);
        const std::string_view name = unescape_csv_cell(table.get_cell(row, label_column));
        const auto label =
            get_or_compute_entry(labels, name, [&] { return unbinned.find_class_index(name); });
        const auto split = get_or_compute_entry(splits, split_name, [&] {
            return split_name == to_string(Split::unused) ? Split::unused : parse_split(split_name);
        });
        const char* end = hash.data() + hash.size();
        if (hash.size() != 16 || std::from_chars(hash.data(), end, entry.hash, 16).ptr != end ||
            !label || !split) {
            throw make_data_error(
                "expected a split, a class and a 16-digit hash, got {}, {} and {}",
                quote_text(split_name), quote_text(name), quote_text(hash))
                .with_location(table.format_location(row))
                .with_hint("Restore the file that training wrote.");
        }
        entry.label = *label;
        entry.split = *split;
        if (group_column) entry.group = unescape_csv_cell(table.get_cell(row, *group_column));
    }
    return entries;
}

SplitManifest::SplitManifest(std::vector<SplitEntry> entries)
    : entries_(std::move(entries)),
      index_(entries_.size()),
      duplicates_(entries_.size()),
      next_(entries_.size()) {
    // In reverse, so that each linked list is in the order of the file.
    for (auto i = static_cast<std::int32_t>(entries_.size()) - 1; i >= 0; --i) {
        const SplitEntry& entry = entries_[i];
        std::int32_t& slot = find_slot(entry.hash);
        if (slot < 0) slot = i;
        auto& [head, fitted_split] = duplicates_[slot];
        next_[i] = std::exchange(head, i);
        if (entry.split != Split::train && entry.split != Split::validation) continue;
        fitted_split = std::min(entry.split, fitted_split.value_or(entry.split));
        if (!entry.group.empty()) fitted_groups_.insert(entry.group);
    }
}

std::optional<Split> SplitManifest::match_sample(std::uint64_t hash, std::int32_t label) {
    const std::int32_t slot = find_slot(hash);
    if (slot < 0) return std::nullopt;
    Duplicates& duplicates = duplicates_[slot];
    const auto find_link = [&](std::int32_t expected_label) {
        std::int32_t* link = &duplicates.head;
        while (*link >= 0 && entries_[*link].label != expected_label) link = &next_[*link];
        return link;
    };
    std::int32_t* link = find_link(label);
    if (*link < 0) link = find_link(-1);
    if (*link < 0) {
        // A relabeled input is a test sample only if no duplicate was used for fitting.
        if (duplicates.fitted_split || duplicates.head < 0) return duplicates.fitted_split;
        link = &duplicates.head;
    }
    return entries_[std::exchange(*link, next_[*link])].split;
}

}  // namespace rung
