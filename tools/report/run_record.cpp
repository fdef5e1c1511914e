#include "tools/report/run_record.h"

#include <algorithm>
#include <functional>
#include <ranges>

#include "data/autodetect/csv_dialect.h"
#include "data/dataset/input_reader.h"
#include "data/dataset/split_manifest.h"
#include "data/schema/text.h"
#include "engine/core/error.h"
#include "tools/config/config.h"
#include "tools/config/json_text.h"
#include "tools/evaluation/run_files.h"
#include "tools/inference/predictor.h"
#include "tools/report/image_rendering.h"

namespace rung {
namespace {

namespace fs = std::filesystem;
using IndexMap = std::map<std::string, Index, std::less<>>;

Error make_row_error(const fs::path& file, const CsvRow& row, const char* problem,
                     std::string_view value) {
    return make_data_error("{} {}", problem, quote_text(value))
        .with_location(format_text("{}:{}", escape_control_characters(file.string()), row.line))
        .with_hint("Restore the file that training wrote.");
}

void for_each_row(const fs::path& file,
                  const std::function<void(const IndexMap& columns, const CsvRow&)>& visit) {
    const Table table = read_table(file, {.delimiter = ",", .encoding = binary_encoding});
    IndexMap columns;
    for (Index i = 0; i < table.get_column_count(); ++i) columns.emplace(table.columns[i], i);
    for (const CsvRow& row : table.records) visit(columns, row);
}

std::vector<PredictionRecord> read_predictions(const fs::path& file,
                                               const std::vector<std::string>& classes) {
    IndexMap class_indices;
    for (const auto [index, name] : std::views::enumerate(classes)) class_indices[name] = index;
    std::vector<PredictionRecord> records;
    std::vector<Index> probability_columns;
    for_each_row(file, [&](const IndexMap& columns, const CsvRow& row) {
        const auto find_index = [&](const IndexMap& indices, std::string_view name,
                                    const char* problem = "missing column") {
            const auto entry = indices.find(name);
            if (entry == indices.end()) throw make_row_error(file, row, problem, name);
            return static_cast<std::int32_t>(entry->second);
        };
        const auto read_text = [&](const char* column) {
            return std::string(unescape_csv_cell(row[find_index(columns, column)]));
        };
        const auto read_class = [&](const char* column) {
            return find_index(class_indices, read_text(column), "metrics.json has no class");
        };
        records.push_back({read_text("input"),
                           read_class("label"),
                           read_class("grade"),
                           {read_class("low"), read_class("high")},
                           read_text("refer")});
        for (const auto [k, name] : std::views::enumerate(classes)) {
            if (records.size() == 1)
                probability_columns.push_back(find_index(columns, "p_" + name));
            const std::string_view cell = row[probability_columns[k]];
            const double p = parse_number_or_nan(cell, false);
            if (!(p >= 0 && p <= 1))
                throw make_row_error(file, row, "probability must be in [0, 1], got", cell);
            records.back().probabilities.push_back(static_cast<float>(p));
        }
    });
    return records;
}

// RFC 4648: each 3 bytes become 4 digits of 6 bits.
std::string encode_base64(std::string_view bytes) {
    constexpr char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    std::string text;
    for (std::size_t offset = 0; offset < bytes.size(); offset += 3) {
        const std::string_view group = bytes.substr(offset, 3);
        unsigned bits = 0;
        for (std::size_t i = 0; i < group.size(); ++i) {
            bits |= unsigned{static_cast<unsigned char>(group[i])} << (16 - 8 * i);
        }
        for (std::size_t i = 0; i < 4; ++i) {
            text += i <= group.size() ? digits[bits >> (18 - 6 * i) & 63] : '=';
        }
    }
    return text;
}

std::string encode_thumbnail(const ImageTransform& transform, const PreparedInputs& inputs,
                             std::int32_t row) {
    const ImageSize size = scale_to_longer_side(transform.size, 112);
    const Tensor image = render_network_input(transform, inputs, row);
    return encode_base64(encode_png(resize_image(image, size)));
}

}  // namespace

RunRecord read_run_record(const fs::path& directory) {
    if (std::error_code ignored; !fs::exists(directory / metrics_file_name, ignored)) {
        throw make_argument_error("not a finished run directory: {} is missing", metrics_file_name)
            .with_location(escape_control_characters(directory.string()))
            .with_hint("Pass the output directory of a training run.");
    }
    RunRecord record{directory, read_json(directory / config_file_name),
                     read_json(directory / metrics_file_name)};
    record.evaluated_split = record.metrics.at("test").is_null() ? "validation" : "test";
    for (const Json& entry : record.get_split_metrics().at("per_class")) {
        record.classes.push_back(entry.at("class"));
    }
    for_each_row(directory / history_file_name, [&](const IndexMap& columns, const CsvRow& row) {
        for (const auto& [name, index] : columns) {
            record.history[name].push_back(parse_number_or_nan(row[index], false));
        }
    });
    record.predictions = read_predictions(directory / predictions_file_name, record.classes);
    return record;
}

std::vector<SampleDetails> load_sample_details(const fs::path& directory,
                                               const std::vector<Index>& indices, int threads) {
    const Model model = load_model(directory);
    const DataOptions data = read_stored_config(directory / config_file_name).data;
    const fs::path source = data.test_path.empty() ? data.path : data.test_path;
    auto entries = read_split_csv(directory / split_file_name, model.preprocessing.label_encoder);
    std::erase_if(entries, [](const SplitEntry& entry) { return entry.split != Split::test; });

    std::vector<SampleDetails> details(indices.size());
    std::vector<bool> found(indices.size());
    InputReader reader(model.preprocessing, {source}, false, threads, data.image_directory);
    while (const std::optional<InputChunk> chunk = reader.read_chunk(get_chunk_row_count(model))) {
        for (std::int32_t row = 0; row < std::ssize(chunk->rows); ++row) {
            const InputRow& input = chunk->rows[row];
            for (std::size_t i = 0; i < indices.size(); ++i) {
                if (input.hash != entries.at(indices[i]).hash || chunk->errors.contains(row))
                    continue;
                // Identical inputs in two groups are ambiguous, so neither group is shown.
                details[i].group = !found[i] || details[i].group == input.group ? input.group : "";
                found[i] = true;
                if (const ImageTransform* transform = model.preprocessing.find_image_transform()) {
                    details[i].thumbnail = encode_thumbnail(*transform, chunk->inputs, row);
                }
            }
        }
    }
    if (!std::ranges::contains(found, false)) return details;
    throw make_data_error(
        "{} of {} test samples of the run in {} are missing or modified; expected 0",
        std::ranges::count(found, false), found.size(),
        escape_control_characters(directory.string()))
        .with_location(escape_control_characters(source.string()))
        .with_hint("Restore the dataset, or show only names.");
}

}  // namespace rung
