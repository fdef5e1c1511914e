#include <algorithm>
#include <map>
#include <ranges>

#include "tools/api/api.h"
#include "tools/config/resolved_config.h"
#include "tools/pretrained/pretrained.h"

namespace rung {
namespace {

const std::vector<Split>& get_splits(const DataAudit& audit) {
    return audit.dataset ? audit.dataset->splits : audit.samples->splits;
}

Json serialize_class_counts(const DataAudit& audit) {
    const SampleSet& samples = *audit.samples;
    std::map<Split, std::vector<Index>> counts;
    for (Index i = 0; i < samples.size(); ++i) {
        if (samples.labels[i] < 0) continue;
        ++counts.try_emplace(get_splits(audit)[i], samples.schema.get_class_count())
              .first->second[samples.labels[i]];
    }
    Json json = Json::object();
    const bool has_splits = audit.dataset || samples.has_predefined_split;
    for (const auto& [split, class_counts] : counts) {
        json[has_splits || split == Split::unused ? to_string(split) : "all"] = class_counts;
    }
    return json;
}

// In descending order of frequency.
Json serialize_image_sizes(const SampleSet& samples) {
    std::map<std::pair<Index, Index>, Index> counts;
    for (const auto& image : samples.images) {
        if (image) ++counts[{image->size.width, image->size.height}];
    }
    std::multimap<Index, std::pair<Index, Index>, std::greater<>> sorted;
    for (const auto& [size, count] : counts) sorted.emplace(count, size);
    Json json = Json::array();
    for (const auto& [count, size] : sorted)
        json.push_back({{"width", size.first}, {"height", size.second}, {"count", count}});
    return json;
}

Json serialize_unreadable_images(const SampleSet& samples) {
    Json json = Json::array();
    for (const auto& [name, image] : std::views::zip(samples.names, samples.images)) {
        if (!image) json.push_back({{"input", name}, {"error", to_string(image.error())}});
    }
    return json;
}

// The sets of samples with identical inputs, keyed by the index of their first sample.
std::map<Index, std::vector<Index>> find_duplicate_sets(const DataAudit& audit) {
    const SampleSet& samples = *audit.samples;
    const bool has_images = samples.schema.has_images();
    std::vector<std::uint64_t> hashes;
    for (const auto& image : samples.images) hashes.push_back(image ? image->hash : 0);
    if (!has_images && audit.dataset && audit.errors.empty()) hashes = audit.dataset->hashes;
    const std::vector<std::int32_t> first = find_first_duplicates(hashes);
    std::map<Index, std::vector<Index>> sets;
    for (Index i = 0; i < std::ssize(first); ++i) {
        if (first[i] == i || (has_images && !samples.images[i])) continue;
        sets.try_emplace(first[i], 1, first[i]).first->second.push_back(i);
    }
    return sets;
}

// Every set of identical images, and the sets of identical rows whose labels conflict.
Json serialize_duplicates(const DataAudit& audit) {
    const SampleSet& samples = *audit.samples;
    const std::vector<std::int32_t>& labels = samples.labels;
    Json json = Json::array();
    for (auto& [first, indices] : find_duplicate_sets(audit)) {
        std::erase_if(indices, [&](Index i) { return labels[i] < 0; });
        const bool has_conflict =
            std::ranges::any_of(indices, [&](Index i) { return labels[i] != labels[indices[0]]; });
        if (indices.size() < 2 || (!samples.schema.has_images() && !has_conflict)) continue;
        Json set = {{"conflicting", has_conflict}};
        for (const Index i : indices) {
            set["copies"].push_back({{"input", samples.get_sample_name(i)},
                                     {"label", samples.get_label_encoder().classes[labels[i]]},
                                     {"side", to_string(get_splits(audit)[i])}});
        }
        json.push_back(std::move(set));
    }
    return json;
}

}  // namespace

DataAudit check_data(const Config& config, const DataSource& source, const LoadOptions& options) {
    const int thread_count = options.thread_count;
    DataAudit audit{std::make_shared<const SampleSet>(
        read_samples(config.data, source, DecodePolicy::always, thread_count))};
    audit.errors = audit.samples->errors;
    const auto collect_user_error = [&](const auto& run_check) {
        try {
            run_check();
        } catch (const Error& error) {
            if (!error.is_user_error()) throw;
            audit.errors.push_back(error.get_diagnostic());
        }
    };
    collect_user_error([&] {
        if (std::ranges::contains(audit.samples->labels, -1)) return;
        audit.dataset = make_dataset(audit.samples, config.get_split_options(), thread_count);
    });
    collect_user_error([&] {
        make_backend(config.train, {thread_count});
        if (!audit.dataset) return;
        const ModelOptions model = resolve_config(config, audit.dataset->schema).model;
        if (!model.weights.empty())
            load_pretrained_weights(model.weights, model.backbone, options.on_message);
    });
    return audit;
}

Json serialize_audit(const DataAudit& audit) {
    const SampleSet& samples = *audit.samples;
    std::vector<std::string> errors;
    for (const Diagnostic& error : audit.errors) errors.push_back(to_string(error));
    return {{"ok", errors.empty()},
            {"count", samples.size()},
            {"classes", samples.get_label_encoder().classes},
            {"counts", serialize_class_counts(audit)},
            {"sizes", serialize_image_sizes(samples)},
            {"unreadable", serialize_unreadable_images(samples)},
            {"duplicates", serialize_duplicates(audit)},
            {"kept_apart", audit.dataset ? Json(audit.dataset->split_description) : Json()},
            {"notes", audit.dataset ? audit.dataset->diagnostics : samples.diagnostics},
            {"faults", errors}};
}

}  // namespace rung
