#include "tools/evaluation/evaluation.h"

#include <map>
#include <set>
#include <utility>

#include "data/schema/text.h"
#include "engine/core/error.h"
#include "models/metrics/confidence_intervals.h"
#include "tools/evaluation/prefetch.h"
#include "tools/evaluation/referrals.h"
#include "tools/evaluation/run_files.h"

namespace rung {
namespace {

constexpr std::size_t fingerprint_count = 64;

bool is_used_for_fitting(std::optional<Split> split) {
    return split == Split::train || split == Split::validation;
}

// Ignores a split.csv whose fingerprints show that it belongs to another run.
std::optional<SplitManifest> load_split_manifest(const Model& model) {
    const std::filesystem::path path = model.source.parent_path() / split_file_name;
    if (!std::filesystem::exists(path)) return std::nullopt;
    std::vector<SplitEntry> entries = read_split_csv(path, model.preprocessing.label_encoder);
    if (compute_fingerprints(entries) != model.fingerprints) return std::nullopt;
    return SplitManifest(std::move(entries));
}

// Selects the rows to evaluate.
class RowSelector {
public:
    RowSelector(const Model& model, const std::string& split_name, const std::string& source_name)
        : model_(model), split_name_(split_name), source_name_(source_name) {
        if (split_name_.empty() || split_name_ == "all" || split_) return;
        throw SplitSelectionError(make_argument_error(
            "split must be train, validation, test or all, got {}", quote_text(split_name_)));
    }

    // Returns whether to evaluate `row`. Call it exactly once per row.
    bool select_row(const InputRow& row) {
        const std::optional<Split> split =
            manifest_ ? manifest_->match_sample(row.hash, row.class_index) : row.split;
        if (is_used_for_fitting(split) && !row.group.empty()) fitted_groups_.insert(row.group);
        bool is_selected = !split_name_.empty() || !split || split == Split::test;
        if (split_) is_selected = (split ? split : row.split) == split_;
        if (is_selected && is_held_out() && !manifest_) check_fingerprint(row);
        if (is_selected && manifest_ && is_used_for_fitting(split)) ++fitted_count_;
        return is_selected;
    }

    // A new sample from a group in the training split, such as a patient, is leakage too.
    bool is_leaked_group(const std::string& group) const {
        return is_held_out() && fitted_groups_.contains(group);
    }

    // If the group's training samples are absent, the name may denote a group of another study.
    bool is_known_group_name(const std::string& group) const {
        return is_held_out() && manifest_ && manifest_->was_group_used_for_fitting(group);
    }

    std::string format_summary(Index scored_count, Index excluded_count) const {
        const std::string prefix = "Scored " + format_count(scored_count, "sample");
        const char* used = "used for training or validation";
        if (!is_held_out()) {
            if (!manifest_) return format_text("{}, which may have been {}.", prefix, used);
            return format_text("{}, of which {} were {}.", prefix, fitted_count_, used);
        }
        if (excluded_count == 0) {
            if (manifest_) return prefix + "; none was excluded.";
            return format_text("{}. Without the run's {}, a few samples {} could go undetected.",
                               prefix, split_file_name, used);
        }
        const std::string text = format_text("{}, and excluded {}", prefix, excluded_count);
        if (!manifest_ || !split_name_.empty()) return text + " outside the test split.";
        return text + " that were " + used + " or share a group with one that was.";
    }

private:
    bool is_held_out() const { return split_name_.empty() || split_ == Split::test; }

    void check_fingerprint(const InputRow& row) const {
        if (!std::ranges::binary_search(model_.fingerprints, std::uint32_t(row.hash))) return;
        throw SplitSelectionError(
            make_argument_error("sample {} was used for training or validation of {}; identifying "
                                "the other such samples requires the run's {}",
                                quote_text(row.name), model_.source.string(), split_file_name)
                .with_location(source_name_)
                .with_hint("Evaluate the run directory, or set split to all."));
    }

    const Model& model_;
    std::string split_name_, source_name_;
    std::optional<Split> split_ = parse_split(split_name_);
    std::optional<SplitManifest> manifest_ = load_split_manifest(model_);
    std::set<std::string> fitted_groups_;
    Index fitted_count_ = 0;
};

// The selected rows: their ground truth, and the model's outputs.
struct ScoredRows {
    std::vector<std::int32_t> labels;
    std::vector<std::int32_t> groups;  // a group's id is the index of its first row
    std::map<std::string, std::int32_t> group_ids;
    std::vector<float> probabilities;
    std::vector<Prediction> predictions;

    void add_row(const InputRow& row) {
        const auto index = static_cast<std::int32_t>(labels.size());
        labels.push_back(row.class_index);
        groups.push_back(row.group.empty() ? index
                                           : group_ids.try_emplace(row.group, index).first->second);
    }
};

// Returns the number of remaining rows whose group name occurs in the model's training data.
Index remove_leaked_groups(const RowSelector& selector, ScoredRows& scored) {
    if (scored.group_ids.empty()) return 0;
    const std::size_t row_count = scored.labels.size();
    const std::size_t class_count = scored.probabilities.size() / row_count;
    std::vector<bool> is_leaked(row_count), is_known(row_count);
    for (const auto& [name, id] : scored.group_ids) {
        is_leaked[id] = selector.is_leaked_group(name);
        is_known[id] = selector.is_known_group_name(name);
    }
    Index known_name_count = 0;
    std::size_t size = 0;
    for (std::size_t row = 0; row < row_count; ++row) {
        if (is_leaked[scored.groups[row]]) continue;
        known_name_count += is_known[scored.groups[row]] ? 1 : 0;
        scored.labels[size] = scored.labels[row];
        scored.groups[size] = scored.groups[row];
        scored.predictions[size] = scored.predictions[row];
        float* p = scored.probabilities.data();
        if (size < row) std::copy_n(p + row * class_count, class_count, p + size * class_count);
        ++size;
    }
    scored.labels.resize(size);
    scored.groups.resize(size);
    scored.predictions.resize(size);
    scored.probabilities.resize(size * class_count);
    return known_name_count;
}

// Gathers the selected rows into full chunks. The batches then equal those of the evaluation at the
// end of training, so the results are bit-identical.
class ChunkedPredictor {
public:
    ChunkedPredictor(const Model& model, Predictor& predictor, int thread_count, ScoredRows& output)
        : model_(model), predictor_(predictor), thread_count_(thread_count), output_(output) {}

    void add_rows(const PreparedInputs& inputs, RowIndices rows) {
        if (size_ == 0 && std::ssize(rows) == capacity_) return predict_rows(inputs, rows);
        if (!buffer_.values) {
            const Shape shape = inputs.values.get_shape().with_dimension(0, capacity_);
            buffer_ = {Tensor(inputs.values.get_dtype(), shape),
                       std::vector<float>(inputs.gains.empty() ? 0 : capacity_)};
        }
        while (!rows.empty()) {
            const Index count = std::min(std::ssize(rows), capacity_ - size_);
            gather_rows(inputs.values, rows.first(count), buffer_.values.slice_rows(size_, count));
            for (Index i = 0; i < count && !inputs.gains.empty(); ++i)
                buffer_.gains[size_ + i] = inputs.gains[rows[i]];
            rows = rows.subspan(count);
            if ((size_ += count) == capacity_) flush_buffer();
        }
    }

    void flush_buffer() {
        if (size_ > 0) predict_rows(buffer_, make_row_indices(std::exchange(size_, 0)));
    }

private:
    void predict_rows(const PreparedInputs& inputs, RowIndices rows) {
        const BatchOutputs batch = predictor_.compute_outputs(inputs, rows);
        output_.probabilities.append_range(batch.probabilities.values<float>());
        output_.predictions.append_range(make_predictions(model_, batch, thread_count_));
    }

    const Model& model_;
    Predictor& predictor_;
    int thread_count_;
    ScoredRows& output_;
    Index capacity_ = get_chunk_row_count(model_);
    Index size_ = 0;
    PreparedInputs buffer_;
};

}  // namespace

// The smallest hashes are a uniform sample that is independent of the order of the rows.
std::vector<std::uint32_t> compute_fingerprints(const std::vector<SplitEntry>& entries) {
    std::set<std::uint64_t> smallest;
    for (const SplitEntry& entry : entries) {
        const bool is_small =
            smallest.size() < fingerprint_count || entry.hash < *smallest.rbegin();
        if (is_small && is_used_for_fitting(entry.split)) smallest.insert(entry.hash);
        if (smallest.size() > fingerprint_count) smallest.erase(std::prev(smallest.end()));
    }
    std::vector<std::uint32_t> low_bits(smallest.begin(), smallest.end());
    std::ranges::sort(low_bits);
    return low_bits;
}

Metrics compute_decoding_metrics(DecodingRule rule, std::span<const std::int32_t> labels,
                                 const Tensor& probabilities) {
    std::vector<std::int32_t> grades;
    for (Index row = 0; row < std::ssize(labels); ++row) {
        grades.push_back(decode_grade(get_probability_row(probabilities, row), rule));
    }
    return compute_metrics(probabilities.get_shape()[1], labels, grades);
}

Metrics compute_model_metrics(const Model& model, std::span<const std::int32_t> labels,
                              std::span<const float> probabilities,
                              std::span<const Prediction> predictions,
                              std::span<const std::int32_t> groups, int thread_count) {
    const ClassMatrix& costs = model.decisions.costs;
    std::vector<std::int32_t> grades(labels.size());
    std::vector<ClassInterval> intervals(labels.size());
    std::vector<ReferralReason> reasons(labels.size());
    std::vector<double> decision_costs, grade_costs;
    for (std::size_t row = 0; row < labels.size(); ++row) {
        const Prediction& prediction = predictions[row];
        grades[row] = prediction.grade;
        intervals[row] = prediction.interval;
        reasons[row] = prediction.referral_reason;
        if (costs.empty()) continue;
        decision_costs.push_back(costs[labels[row]][prediction.decision]);
        grade_costs.push_back(costs[labels[row]][prediction.grade]);
    }
    LabeledPredictions labeled{model.architecture.classes, labels, grades, probabilities,
                               intervals};
    add_referral_metrics(reasons, labeled);
    if (!costs.empty()) {
        labeled.extra_columns.emplace_back("cost", decision_costs);
        labeled.extra_columns.emplace_back("cost_of_grade", grade_costs);
    }
    return compute_metrics_with_intervals(labeled, groups, thread_count);
}

EvaluationResult evaluate_inputs(const Model& model, Predictor& predictor, InputReader& reader,
                                 const std::string& source_name, const std::string& split) {
    RowSelector selector(model, split, source_name);
    ScoredRows scored;
    ChunkedPredictor chunked_predictor(model, predictor, reader.get_thread_count(), scored);
    Index total_count = 0;
    for_each_chunk(reader, get_chunk_row_count(model), [&](const InputChunk& chunk) {
        std::vector<std::int32_t> selected_rows;
        for (std::int32_t i = 0; i < std::ssize(chunk.rows); ++i, ++total_count) {
            const InputRow& row = chunk.rows[i];
            if (!selector.select_row(row)) continue;
            if (chunk.errors.contains(i)) {
                throw Error(chunk.errors.at(i))
                    .with_location(
                        format_text("{}: cannot read sample {}", source_name, quote_text(row.name)))
                    .with_hint("Correct or remove the sample.");
            }
            selected_rows.push_back(i);
            scored.add_row(row);
        }
        chunked_predictor.add_rows(chunk.inputs, selected_rows);
    });

    chunked_predictor.flush_buffer();
    const Index known_name_count = remove_leaked_groups(selector, scored);
    const Index scored_count = std::ssize(scored.labels);
    if (scored_count == 0) {
        throw SplitSelectionError(
            make_argument_error("0 of {} are {}; expected at least 1",
                                format_count(total_count, "labeled sample"),
                                split.empty() ? "held out from training" : "in split " + split)
                .with_location(source_name)
                .with_hint("Use other data, or set split to all."));
    }
    EvaluationResult result{
        compute_model_metrics(model, scored.labels, scored.probabilities, scored.predictions,
                              scored.groups, reader.get_thread_count()),
        total_count - scored_count, reader.get_diagnostics()};
    result.messages.push_back(selector.format_summary(scored_count, result.excluded_count));
    if (known_name_count > 0) {
        result.messages.push_back(format_text(
            "Warning: {} of them have a group name that was used for training or validation. If "
            "it denotes the same group, this is data leakage: evaluate them in one table with the "
            "run's data, which excludes them.",
            known_name_count));
    }
    return result;
}

}  // namespace rung
