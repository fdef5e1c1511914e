#include "tests/fuzz/targets.h"

#include <fstream>
#include <nlohmann/json.hpp>
#include <ranges>

#include "data/codecs/registry.h"
#include "data/dataset/dataset.h"
#include "data/readers/image_arrays.h"
#include "data/schema/text.h"
#include "engine/backends/reference/reference_backend.h"
#include "engine/core/error.h"
#include "engine/io/checksum.h"
#include "tests/data/fixtures/archives.h"
#include "tools/config/config.h"
#include "tools/config/json_text.h"
#include "tools/inference/predictor.h"

namespace rung::testing {
namespace {

using Path = std::filesystem::path;

void check_invariant(bool condition, const std::string& invariant) {
    if (!condition) throw std::logic_error("invariant violated: " + invariant);
}

// For a file that rung wrote, a user error is also a bug.
auto reload_output(const auto& read) {
    try {
        return read();
    } catch (const Error& error) {
        throw std::logic_error(std::string("cannot reload the output: ") + error.what());
    }
}

// Unlike `write_file`, this does not call fsync.
Path write_input(const Path& path, std::string_view bytes) {
    std::ofstream(path, std::ios::binary) << bytes;
    return path;
}

std::vector<std::string> split_fuzz_input(std::string_view bytes) {
    if (bytes.empty()) return {""};
    return std::views::split(bytes, fuzz_separator) | std::ranges::to<std::vector<std::string>>();
}

// Covers EXIF parsing and the container checks, but not stb_image's decoders.
void fuzz_exif(std::string_view bytes, const Path& /*directory*/) {
    const ImageFormat* format = find_format_by_signature(bytes);
    if (format == nullptr || !format->is_decodable()) throw make_data_error("unsupported format");
    const ImageCodec& codec = *format->codec;
    const int orientation = read_exif_orientation(codec.find_exif ? codec.find_exif(bytes) : "");
    check_invariant(orientation >= 1 && orientation <= 8, "orientation is in [1, 8]");
    const Tensor image = apply_exif_orientation(Tensor(DType::u8, {2, 3, 1}), orientation);
    check_invariant(image.get_element_count() == 6, "the pixel count is unchanged");
    if (codec.read_size) codec.read_size(bytes);
    if (const char* reason = codec.check_container(bytes, 64)) throw make_data_error("{}", reason);
}

// The zip CRC would reject nearly every mutated array, so arrays are zipped here.
void fuzz_npy(std::string_view bytes, const Path& directory) {
    const Path path = directory / "arrays.npz";
    if (bytes.starts_with("PK")) {
        write_input(path, bytes);
    } else {
        const std::vector<std::string> parts = split_fuzz_input(bytes);
        write_npz(path, {{"images", parts.front()}, {"labels", parts.back()}}, /*deflated=*/false);
    }
    const SampleManifest manifest = list_npz(path, 0);
    check_invariant(manifest.labels.size() == manifest.images.size(), "one label per image");
    for (const ImageSource& image : manifest.images) hash_bytes(as_byte_view(image.pixels));
}

// The header length and the checksum would reject nearly every mutated file. So the input is the
// header, the separator and the tensor data, and both values are computed here.
Tensor make_model_file(std::string_view bytes) {
    const std::uint64_t length = bytes.find(fuzz_separator);
    std::string file(bytes);
    if (length != bytes.npos) {
        file.erase(length, fuzz_separator.size());
        file.insert(0, reinterpret_cast<const char*>(&length), sizeof length);
    }
    constexpr std::string_view label = R"("checksum":")";
    const std::size_t offset = file.find(label);
    if (offset != file.npos && offset + label.size() + checksum_digits <= file.size()) {
        file.erase(offset + label.size(), checksum_digits);
        const std::string_view contents = file;
        file.insert(offset + label.size(), compute_checksum({&contents, 1}));
    }
    return Tensor::of({std::ssize(file)}, std::vector<std::uint8_t>(file.begin(), file.end()));
}

PreparedInputs make_single_input(const Preprocessing& preprocessing) {
    if (const auto* transform = preprocessing.find_image_transform()) {
        const PreparedImage image = transform->prepare_image(Tensor(DType::u8, {9, 9, 3}));
        const auto [width, height] = transform->stored_size;
        return {image.pixels.reshape({1, height, width, 3}),
                {transform->compute_gain(image.max_value_16bit)}};
    }
    const ColumnTransformer& transformer = preprocessing.get_column_transformer();
    const Tensor features(DType::f32, {1, transformer.get_feature_count()});
    transformer.encode_row(std::vector<std::string_view>(transformer.columns.size(), "1"),
                           {preprocessing.source_schema.missing_values},
                           features.values<float>().data());
    return {features};
}

// Invalid metadata may fail only when it is used, so a model that loads is also run.
void fuzz_model(std::string_view bytes, const Path& /*directory*/) {
    Model model = load_model(make_model_file(bytes), "model");
    make_model_metadata(model);
    fit_thresholds(model.conformal, model.architecture.classes);
    format_coverage_warning(model);
    model.preprocessing.label_encoder.to_string();

    // Large image sizes are valid, but would slow the fuzzer.
    constexpr Index max_side = 32;
    const auto* image = model.preprocessing.find_image_transform();
    if (image && std::max(image->stored_size.width, image->stored_size.height) > max_side) return;
    const auto backend = make_reference_backend();
    Predictor predictor(model, *backend, DType::f32, 1);
    PredictionResult result;
    predictor.predict_batch({make_single_input(model.preprocessing)}, {&result, 1});
    for (const Index index : {result->grade, result->decision, result->interval.high})
        check_invariant(index >= 0 && index < model.architecture.classes, "class index is valid");
    check_invariant(std::isfinite(result->expected_class), "the expected class is finite");
}

void fuzz_config(std::string_view bytes, const Path& directory) {
    const std::vector<std::string> parts = split_fuzz_input(bytes);
    const Config read = read_config(write_input(directory / "job.json", parts[0]),
                                    {parts.begin() + 1, parts.end()});
    check_head_and_losses(read.model.head, read.loss, 0);
    const Path saved =
        write_input(directory / "config.json", format_json_file(serialize_config(read)));
    reload_output([&] { return read_config(saved); });
}

DataOptions make_table_options(int flags, const Path& path) {
    DataOptions options{.path = path, .header = (flags & no_header) == 0};
    options.label.column = options.header ? "grade" : "1";
    options.independent = (flags & no_groups) != 0;
    if ((flags & windows_1252) != 0) options.encoding = "windows-1252";
    if ((flags & binned) != 0) options.bins = {1.5, 2.5};
    if ((flags & missing_codes) != 0) options.missing = {"-99", "unknown"};
    return options;
}

// Covers loading, feature encoding and the serialization of the fitted preprocessing.
void fuzz_table(std::string_view bytes, const Path& directory) {
    if (bytes.empty()) return;
    const DataOptions options =
        make_table_options(bytes[0], write_input(directory / "table.csv", bytes.substr(1)));
    const Dataset dataset = make_dataset(load_samples(options, {}, 1), {});
    if (dataset.has_images()) return;
    for (const float feature : dataset.get_input().values.values<float>()) {
        check_invariant(std::isfinite(feature), "every feature is finite");
    }
    const std::string saved = serialize_preprocessing(dataset.schema.preprocessing).dump();
    reload_output([&] { return deserialize_preprocessing(nlohmann::json::parse(saved)); });
}

constexpr FuzzTarget targets[] = {{"exif", fuzz_exif},
                                  {"npy", fuzz_npy},
                                  {"model", fuzz_model},
                                  {"config", fuzz_config},
                                  {"table", fuzz_table}};

}  // namespace

bool FuzzTarget::accepts_input(std::string_view bytes, const Path& directory) const {
    try {
        parse_input(bytes, directory);
        return true;
    } catch (const Error& error) {
        if (!error.is_user_error()) throw;
        return false;
    }
}

std::span<const FuzzTarget> get_fuzz_targets() { return targets; }

}  // namespace rung::testing
