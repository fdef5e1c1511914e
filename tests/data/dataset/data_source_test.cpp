// Data in memory gives the same results as the same data in a file.
#include <nlohmann/json.hpp>

#include "data/dataset/infer_options.h"
#include "tests/data/fixtures/fixtures.h"

using namespace rung;
using namespace rung::testing;

namespace {

void check_memory_matches_file(const DataOptions& options, const DataSource& memory) {
    const InferredOptions inferred = infer_data_options(options, memory, false, 1);
    const Dataset actual = load_dataset(inferred.options, {}, inferred.source);
    const Dataset expected = load_dataset(infer_data_options(options, {}, false, 1).options);
    CHECK(as_byte_view(get_values(actual)) == as_byte_view(get_values(expected)));
    CHECK(format_split_csv(actual) == format_split_csv(expected));
    CHECK(actual.diagnostics == expected.diagnostics);
    CHECK(serialize_preprocessing(actual.schema.preprocessing) ==
          serialize_preprocessing(expected.schema.preprocessing));

    InputReader memory_reader(actual.schema.preprocessing, {memory}, true, 1);
    InputReader file_reader(actual.schema.preprocessing, {options.path}, true, 1);
    const auto get_fields = [](const InputRow& row) {
        return std::tie(row.name, row.label, row.group, row.hash);
    };
    while (const std::optional<InputChunk> chunk = file_reader.read_chunk(7)) {
        const InputChunk other = memory_reader.read_chunk(7).value();
        CHECK(as_byte_view(other.inputs.values) == as_byte_view(chunk->inputs.values));
        CHECK(std::ranges::equal(other.rows, chunk->rows, {}, get_fields, get_fields));
    }
    CHECK(!memory_reader.read_chunk(7));
}

}  // namespace

TEST_CASE_FIXTURE(TemporaryDirectory, "a table in memory is equivalent to its CSV file") {
    std::vector<StringList> columns(4);
    const std::string csv = make_csv("patient,x,color,grade", 90, [&](int i) {
        const StringList row = {format_text("P{}", i / 3),
                                i % 11 == 0 ? "none" : format_number(make_random_feature(i)),
                                i % 2 == 0 ? "red" : "blue", format_text("stage {}", i % 5)};
        for (int column = 0; column < 4; ++column) columns[column].push_back(row[column]);
        return format_text("{},{},{},{}", row[0], row[1], row[2], row[3]);
    });
    check_memory_matches_file(
        {.path = write_file("t.csv", csv), .missing = {"none"}},
        Table::from_columns("rows", {"patient", "x", "color", "grade"}, columns));
}

TEST_CASE_FIXTURE(TemporaryDirectory, "images in memory are validated, and equivalent to an .npz") {
    ImageArray array{.images = make_noise_image(0, 30).reshape({25, 3, 4, 3})};
    std::string labels;
    for (char i = 0; i < 25; ++i)
        array.labels.push_back(std::to_string(labels.append(1, char(i % 3)).back()));
    write_npz(get_path() / "m.npz",
              {{"images", encode_npy("|u1", "25, 3, 4, 3", as_byte_view(array.images))},
               {"labels", encode_npy("|u1", "25,", labels)}},
              false);
    check_memory_matches_file({.path = get_path() / "m.npz"}, array);

    const auto check_array_error = [](const ImageArray& invalid, const std::string& message) {
        check_user_error([&] { load_dataset({}, {}, invalid); }, {"images: ", message});
    };
    check_array_error({.images = array.images, .labels = {"0"}}, "1 value for 25 images");
    check_array_error({.images = array.images}, "0 of 25 samples have a label");
    check_array_error({.images = array.images.reshape({25, 3, 3, 4})}, "got [25, 3, 3, 4]");
    check_array_error({.images = array.images.to_dtype(DType::f32)}, "uint8");
}
