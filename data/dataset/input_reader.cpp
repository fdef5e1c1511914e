#include "data/dataset/input_reader.h"

#include <unordered_map>

#include "data/dataset/encode_rows.h"
#include "data/dataset/image_loader.h"
#include "data/dataset/labels.h"
#include "data/readers/diagnostics.h"
#include "data/readers/hash_tables.h"

namespace rung {
namespace {

namespace fs = std::filesystem;

template <class Item>
std::vector<Item> pop_front_items(std::deque<Item>& items, Index count) {
    const auto first = std::move_iterator(items.begin());
    std::vector<Item> front(first, first + count);
    items.erase(items.begin(), items.begin() + count);
    return front;
}

std::vector<Index> find_feature_columns(const Table& table, const ColumnTransformer& transformer) {
    // A linear search for each column would be slow for a wide table.
    std::unordered_multimap<std::string_view, Index> indices;
    for (Index i = 0; i < table.get_column_count(); ++i) indices.emplace(table.columns[i], i);
    std::vector<Index> columns;
    for (const FeatureColumn& feature : transformer.columns) {
        columns.push_back(indices.count(feature.name) == 1
                              ? indices.find(feature.name)->second
                              : table.require_column(feature.name, "the model"));
    }
    return columns;
}

}  // namespace

// Returns the manifest's indices of the appended rows.
std::vector<Index> InputReader::append_rows(const SampleManifest& manifest,
                                            std::vector<InputRow>& rows) {
    const LabelEncoder& encoder = preprocessing_.label_encoder;
    const ConvertOptions options{preprocessing_.source_schema.missing_values};
    StringCache<InputRow> prototypes;  // with only the label fields set
    std::vector<Index> indices;
    indices.reserve(manifest.size());
    rows.reserve(manifest.size());
    for (Index i = 0; i < manifest.size(); ++i) {
        const auto label = manifest.labels.empty() ? std::string_view() : manifest.labels[i];
        const InputRow& prototype = get_or_compute_entry(prototypes, label, [&] {
            if (options.is_missing(label)) return InputRow();
            const std::optional<int> index = encoder.find_class_index(label);
            return InputRow{.label = index ? encoder.classes[*index] : std::string(label),
                            .class_index = index.value_or(-1)};
        });
        if (require_labels_ && prototype.label.empty()) {
            ++unlabeled_count_;
            continue;
        }
        if (require_labels_ && prototype.class_index < 0) {
            throw make_unknown_label_error(manifest.format_location(i), prototype.label, encoder)
                .with_hint("Correct or remove it, or retrain with it in data.classes.");
        }
        InputRow& row = rows.emplace_back(prototype);
        row.name = manifest.get_sample_name(i);
        if (!manifest.splits.empty() && manifest.splits[i] != Split::unused)
            row.split = manifest.splits[i];
        if (!manifest.groups.empty()) row.group = make_group_key(manifest.groups[i]);
        indices.push_back(i);
    }
    return indices;
}

void InputReader::open_table(const DataSource& source) {
    if (detect_source_kind(source) != SourceKind::table) {
        throw make_data_error("source {} contains images, but the model expects table rows",
                              get_source_name(source))
            .with_location(get_source_name(source))
            .with_hint("Pass a CSV file.");
    }
    const InputTable& table = tables_.emplace_back(source, preprocessing_);
    find_feature_columns(table.get_schema(), preprocessing_.get_column_transformer());
    if (require_labels_)
        table.get_schema().require_column(preprocessing_.source_schema.label.column, "evaluation");
    has_labels_ = has_labels_ || table.has_labels();
}

void InputReader::open_images(const DataSource& source, const fs::path& image_directory) {
    image_sources_.emplace_back(source, preprocessing_, image_directory, require_labels_);
    const bool is_labeled = image_sources_.back().has_labels();
    if (require_labels_ && !is_labeled) {
        const std::string& column = preprocessing_.source_schema.label.column;
        throw make_data_error("the source has 0 labeled images, expected at least 1")
            .with_location(get_source_name(source))
            .with_hint(
                "Pass a directory per class ({}), a table with column {}, or a labeled .npz.",
                quote_list(preprocessing_.label_encoder.classes),
                quote_text(column.empty() ? "label" : column));
    }
    has_labels_ = has_labels_ || is_labeled;
    // An unknown label must stop an evaluation before its first image is decoded.
    if (require_labels_) enqueue_images(all_rows);
}

// Lists images until `min_count` are queued or the sources end.
void InputReader::enqueue_images(Index min_count) {
    while (std::ssize(images_) < min_count && !image_sources_.empty()) {
        SampleManifest manifest = image_sources_.front().read_chunk();
        if (manifest.size() == 0) image_sources_.pop_front();
        std::vector<InputRow> rows;
        for (const Index i : append_rows(manifest, rows))
            images_.push_back(std::move(manifest.images[i]));
        std::ranges::move(rows, std::back_inserter(image_rows_));
        diagnostics_.append_range(manifest.diagnostics);
    }
}

std::optional<InputChunk> InputReader::read_inputs(const ColumnTransformer& transformer,
                                                   Index max_rows) {
    while (!tables_.empty()) {
        const SampleManifest manifest = tables_.front().read_rows(max_rows);
        if (manifest.size() == 0) {
            diagnostics_.append_range(manifest.diagnostics);
            tables_.pop_front();
        }
        InputChunk chunk;
        const std::vector<Index> rows = append_rows(manifest, chunk.rows);
        if (rows.empty()) continue;
        const std::vector<Index> columns = find_feature_columns(*manifest.table, transformer);
        // One thread is faster than the network, whose threads run concurrently.
        EncodedRows encoded = encode_rows(transformer, {*manifest.table, rows, columns}, 1);
        chunk.inputs.values = encoded.features;
        chunk.errors = std::move(encoded.errors);
        for (std::size_t i = 0; i < rows.size(); ++i) chunk.rows[i].hash = encoded.hashes[i];
        for (std::size_t c = 0; c < columns.size(); ++c) {
            if (const Index count = encoded.unknown_category_counts[c])
                unknown_category_counts_[transformer.columns[c].name] += count;
        }
        return chunk;
    }
    return std::nullopt;
}

std::optional<InputChunk> InputReader::read_inputs(const ImageTransform& transform,
                                                   Index max_rows) {
    enqueue_images(max_rows);
    const Index count = std::min(max_rows, std::ssize(images_));
    if (count == 0) return std::nullopt;
    InputChunk chunk{{preprocessing_.get_input().allocate_inputs(count)},
                     pop_front_items(image_rows_, count)};
    const std::vector<ImageResult> results = decode_images_into(
        chunk.inputs.values, pop_front_items(images_, count), transform, threads_);
    const int white_level = transform.white_level_16bit;
    for (Index i = 0; i < count; ++i) {
        const ImageMetadata image = results[i].value_or(ImageMetadata());
        const auto gain =
            catch_user_error([&] { return transform.compute_gain(image.max_value_16bit); });
        chunk.rows[i].hash = image.hash;
        chunk.inputs.gains[i] = gain.value_or(0);
        if (!results[i] || !gain) chunk.errors[i] = results[i] ? gain.error() : results[i].error();
        clipped_count_ += white_level > 0 && image.max_value_16bit > white_level ? 1 : 0;
    }
    return chunk;
}

InputReader::InputReader(const Preprocessing& preprocessing, const std::vector<DataSource>& sources,
                         bool require_labels, int threads, const fs::path& image_directory)
    : preprocessing_(preprocessing), require_labels_(require_labels), threads_(threads) {
    for (const DataSource& source : sources) {
        if (preprocessing.find_image_transform() == nullptr) {
            open_table(source);
            continue;
        }
        try {
            open_images(source, image_directory);
        } catch (const Error& error) {
            // Among several paths, as from a shell glob, an invalid file fails only its own row.
            const auto* path = std::get_if<fs::path>(&source);
            if (!error.is_user_error() || require_labels || sources.size() == 1 || path == nullptr)
                throw;
            image_sources_.emplace_back(*path, error.get_diagnostic(), preprocessing_);
        }
    }
}

std::optional<InputChunk> InputReader::read_chunk(Index max_rows) {
    return std::visit([&](const auto& transform) { return read_inputs(transform, max_rows); },
                      preprocessing_.get_input().transform);
}

std::vector<std::string> InputReader::get_diagnostics() const {
    std::vector<std::string> messages = diagnostics_;
    report_count(messages, unlabeled_count_, "sample", "Excluded {} with no label.");
    if (const ImageTransform* transform = preprocessing_.find_image_transform())
        report_clipped_images(messages, clipped_count_, transform->white_level_16bit);
    for (const auto& [column, count] : unknown_category_counts_) {
        messages.push_back(format_text("Column {} has a category not seen in training, in {}.",
                                       quote_text(column), format_count(count, "row")));
    }
    return messages;
}

}  // namespace rung
