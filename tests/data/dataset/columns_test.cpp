// The labels and features of a table, for training and for new rows.
#include <cmath>
#include <ranges>

#include "data/autodetect/csv_dialect.h"
#include "engine/core/files.h"
#include "tests/data/fixtures/fixtures.h"

using namespace rung;
using namespace rung::testing;

namespace {

struct CsvFiles : DataDirectory {
    // 100 rows of a feature x, the specified columns, and a grade from 1 to 5.
    DataOptions write_table(const std::string& columns, const TextGenerator& format_cells) const {
        return write_csv("x," + columns + ",grade", 100, [&](int i) {
            return format_text("{},{},{}", make_random_feature(i), format_cells(i), i % 5 + 1);
        });
    }

    // One feature, and ten repetitions of `labels`.
    DataOptions write_labels(const StringList& labels) const {
        return write_csv("x,grade", 10 * int(labels.size()), [&](int i) {
            return format_text("{},{}", make_random_feature(i), labels[i % labels.size()]);
        });
    }
};

const std::vector<FeatureColumn>& get_columns(const Dataset& dataset) {
    return dataset.schema.preprocessing.get_column_transformer().columns;
}

StringList get_feature_names(const Dataset& dataset) {
    return {std::from_range, std::views::transform(get_columns(dataset), &FeatureColumn::name)};
}

void check_read_error(const Dataset& dataset, const DataSource& source, bool require_labels,
                      const StringList& parts) {
    check_user_error([&] { read_all_inputs(dataset, source, require_labels); }, parts);
}

// A number that is independent of x and of the grade, plus `offset`.
std::string format_noise_value(int row, double offset = 0) {
    return format_number(offset + make_random_feature(row, 1));
}

std::string get_color(int row) { return StringList{"red", "green", "blue"}[row % 3]; }

}  // namespace

TEST_CASE_FIXTURE(CsvFiles, "features are finite if the standard deviation underflows") {
    const Dataset dataset =
        load_dataset(write_table("tiny", [](int i) { return i % 9 == 0 ? "5e-324" : "0"; }));
    REQUIRE(get_feature_names(dataset) == StringList{"tiny", "x"});
    CHECK(std::ranges::all_of(get_values(dataset).values<float>(),
                              [](float feature) { return std::isfinite(feature); }));
}

TEST_CASE("numeric labels are sorted, and an evenly spaced sequence is completed") {
    const auto fit_classes = [](const StringList& labels) {
        return fit_label_encoder(labels, {}, {}, "t").classes;
    };
    CHECK(fit_classes({"10", "9", "11"}) == StringList{"9", "10", "11"});
    CHECK(fit_classes({"1", "2", "6"}) == StringList{"1", "2", "3", "4", "5", "6"});
    CHECK(fit_classes({"10", "20", "40"}) == StringList{"10", "20", "30", "40"});
    CHECK(fit_classes({"1", "2", "50"}) == StringList{"1", "2", "50"});
    CHECK(fit_classes({"1", "-2"}) == StringList{"-2", "1"});
    CHECK(fit_classes({"0.5", "2", "1"}) == StringList{"0.5", "1", "2"});
    CHECK(fit_classes({"3.0", "4.0"}) == StringList{"3", "4"});
    CHECK(fit_classes({"3.0", " 3", "3", "02"}) == StringList{"02", "3"});
}

TEST_CASE_FIXTURE(CsvFiles, "labels that start at 1 are not shifted") {
    const Dataset dataset = load_dataset(write_labels({"1", "2.0", " 3", "2"}));
    CHECK(dataset.get_label_encoder().classes == StringList{"1", "2", "3"});
    CHECK(std::ranges::equal(std::views::take(dataset.labels, 4), std::vector{0, 1, 2, 1}));
    CHECK(read_all_inputs(dataset, get_path() / "t.csv").rows[0].label == "1");
}

TEST_CASE_FIXTURE(CsvFiles, "text labels require data.classes; data.bins bins numbers") {
    DataOptions options = write_labels({"mild", "Severe", "none"});
    check_user_error(options, {"t.csv", "'mild'", "data.classes"});
    options.classes = {"none", "mild", "severe"};
    CHECK(load_dataset(options).labels[1] == 2);
    options.classes = {"none", "mild"};
    check_user_error(options, {"t.csv:3", "'Severe'", "outside the scale", "data.classes"});
    options.classes = {"none", "mild", "none"};
    check_user_error(options, {"duplicate class"});

    options = write_labels({"6", "7", "8.5", "12"});
    options.bins = {7, 9};
    const Dataset binned = load_dataset(options);
    CHECK(binned.get_label_encoder().classes == StringList{"0", "1", "2"});
    CHECK(std::ranges::starts_with(binned.labels, std::vector{0, 1, 1, 2}));
    options.bins = {9, 7};
    check_user_error(options, {"data.bins"});
    options.bins = {100};
    check_user_error(options, {"only one class"});
    check_user_error(write_labels({"4"}), {"t.csv", "only one class"});
}

TEST_CASE_FIXTURE(CsvFiles, "a label that resembles a missing-value code is an error") {
    for (const std::string code : {"9", "-9", "99", "-1", "8"}) {
        DataOptions options = write_labels({"1", "2", "3", "4", "5", code});
        check_user_error(options, {".csv:7", "data.missing=[" + code + "]", "data.classes"});
        options.missing = {code};
        const Dataset dataset = load_dataset(options);
        CHECK(dataset.get_label_encoder().get_class_count() == 5);
        CHECK(has_diagnostic(dataset.diagnostics, "10 rows with no label"));
    }
    check_user_error(write_labels({"-9", "1", "2", "3", "98", "99"}),
                     {"data.missing=[-9, 99, 98]"});
    for (const std::string_view scale :
         {"6 7 8 9", "1 3 5 7 9", "-1 0 1", "1 2 6", "3 4 5 6 8", "1 2 4 8", "-2 -1 1 2"})
        CHECK_NOTHROW(
            load_dataset(write_labels(std::ranges::to<StringList>(std::views::split(scale, ' ')))));
}

TEST_CASE_FIXTURE(CsvFiles, "a recoded label is reported as target leakage") {
    const StringList words = {"awful", "poor", "fair", "good", "great"};
    DataOptions options =
        write_table("rating", [&](int i) { return words[(i == 7 ? i + 1 : i) % 5]; });
    check_user_error(options, {"'rating'", "data.ignore", "data.features"});
    options.ignore = {"rating"};
    CHECK(get_feature_names(load_dataset(options)) == StringList{"x"});
    options.ignore = {};
    options.features = {"x", "rating"};
    CHECK(get_feature_names(load_dataset(options)) == StringList{"rating", "x"});
    check_user_error(write_table("score", [](int i) { return format_noise_value(i, i % 5 * 200); }),
                     {"'score'"});
    CHECK_NOTHROW(load_dataset(
        write_table("score", [](int i) { return format_noise_value(i, i % 5 * 50); })));
}

TEST_CASE_FIXTURE(CsvFiles, "repeated rows of a patient neither cause nor hide target leakage") {
    const auto write_visits = [&](int patients, bool is_copy) {
        return write_csv("patient,height,grade", 900, [&](int i) {
            const int grade = (i / 9) % 5;
            const double height = is_copy ? 10 * grade : make_random_feature(i / 9);
            return format_text("p{},{},{}", i % (9 * patients) / 9, height, grade);
        });
    };
    CHECK_NOTHROW(load_dataset(write_visits(100, false)));
    check_user_error(write_visits(100, true), {"'height'"});
    check_user_error(write_visits(4, true), {"'height'"});
}

TEST_CASE_FIXTURE(CsvFiles, "identifiers are excluded and reported") {
    const Dataset dataset =
        load_dataset(write_table("Sample ID,n,code,blank,lab,colour", [](int i) {
            return format_text("{},{},S{:04},,north,{}", 7919 * i, i, i, get_color(i));
        }));
    CHECK(get_feature_names(dataset) == StringList{"colour", "x"});
    CHECK(has_diagnostic(dataset.diagnostics,
                         "'Sample ID' (an identifier), 'n' (an identifier), "
                         "'code' (an identifier), 'blank' (empty), 'lab'"));
}

TEST_CASE_FIXTURE(CsvFiles, "fold indices are excluded unless data.features lists them") {
    DataOptions options = write_table("Fold,cv_split_id,kfold,split,skinfold", [](int i) {
        return format_text("{},{},f{},{},{}", i % 3, i % 4 - 1, i % 7, 30.5 + i % 9, i % 11);
    });
    const Dataset dataset = load_dataset(options);
    CHECK(get_feature_names(dataset) == StringList{"skinfold", "split", "x"});
    CHECK(has_diagnostic(dataset.diagnostics, "'Fold' (a cross-validation fold index)"));
    options.features = {"fold"};
    CHECK(get_feature_names(load_dataset(options)) == StringList{"Fold"});
}

TEST_CASE_FIXTURE(CsvFiles, "a category that occurs once is reported") {
    const auto get_diagnostics = [&](const std::string& category) {
        const auto get_kind = [&](int i) { return i == 7 ? category : i % 2 ? "red" : "blue"; };
        return load_dataset(write_table("kind", get_kind)).diagnostics;
    };
    CHECK(has_diagnostic(get_diagnostics("red."), ".csv:9: no other row has the category 'red.'"));
    CHECK_FALSE(has_diagnostic(get_diagnostics("RED"), "no other row"));
    CHECK_FALSE(has_diagnostic(get_diagnostics("?"), "no other row"));
}

TEST_CASE_FIXTURE(CsvFiles, "text in a numeric column and numbers with units are errors") {
    DataOptions options =
        write_table("y", [](int i) { return i == 40 ? "unknown" : format_noise_value(i); });
    check_user_error(options, {"t.csv:42", "'unknown'", "'y'", "data.missing"});
    options.missing = {"Unknown"};
    CHECK(get_columns(load_dataset(options))[1].is_numeric);
    check_user_error(write_table("mass", [](int i) { return format_noise_value(i) + " kg"; }),
                     {"'mass'", "units"});
    check_user_error(
        write_table("price", [](int i) { return format_text("\"{},{}\"", i % 9 + 1, 100 + i); }),
        {"'price'", "thousands"});
    const Dataset doors = load_dataset(
        write_table("doors", [](int i) { return StringList{"2", "4", "5more"}[i % 3]; }));
    CHECK(get_columns(doors)[0].categories == StringList{"2", "4", "5more"});
}

TEST_CASE_FIXTURE(CsvFiles, "statistics and categories come from the training split only") {
    const auto format_cells = [](int i) {
        if (i >= 60) return format_text("1000,violet,{}", i < 80 ? "val" : "test");
        return format_text("{},{},train", i < 10 ? "?" : i % 2 == 0 ? "1" : "5", get_color(i));
    };
    const Dataset dataset = load_dataset(write_table("age,colour,fold", format_cells));
    const std::vector<FeatureColumn>& columns = get_columns(dataset);
    REQUIRE(get_feature_names(dataset) == StringList{"age", "colour", "x"});
    CHECK(columns[0].mean == 3);
    CHECK(columns[0].standard_deviation == 2);
    CHECK(columns[1].categories == StringList{"blue", "green", "red"});
    const auto get_features = [&](Index row) {
        const std::span<float> values = get_values(dataset).slice_rows(row, 1).values<float>();
        return std::vector(values.begin(), values.end() - 1);
    };
    CHECK(get_features(0) == std::vector<float>{0, 1, 0, 0, 1});
    CHECK(get_features(11) == std::vector<float>{1, 0, 1, 0, 0});
    CHECK(get_features(99) == std::vector<float>{498.5, 0, 0, 0, 0});
}

TEST_CASE_FIXTURE(CsvFiles, "new rows are read by column name, and errors are per row") {
    const Dataset dataset = load_dataset(write_table("colour", get_color));
    const auto path = write_file(
        "new.csv", format_text("note;COLOUR ;x\na;Red;{}\nb;red;oops\nc;pink;1\n",
                               replace_all(format_number(make_random_feature(0)), ".", ",")));
    InputReader reader(dataset.schema.preprocessing, {path}, false, 1);
    const InputChunk chunk = reader.read_chunk(10).value();
    CHECK(!reader.has_labels());
    CHECK(!reader.read_chunk(10));
    CHECK(as_byte_view(chunk.inputs.values.slice_rows(0, 1)) == get_sample_bytes(dataset, 0));
    CHECK(chunk.rows[0].hash == dataset.hashes[0]);
    CHECK(chunk.errors.at(1).location.ends_with("new.csv:3"));
    CHECK(chunk.rows[2].name == "3");
    CHECK(!chunk.errors.contains(2));
    CHECK(has_diagnostic(reader.get_diagnostics(), "not seen in training, in 1 row"));

    check_read_error(dataset, path, true, {"new.csv", "'grade'"});
    check_read_error(dataset, write_file("few.csv", "x,grade\n1,2\n"), false,
                     {"few.csv", "'colour'", "the model"});
    check_read_error(dataset, write_file("bad.csv", "x,colour,grade\n1,red,8\n"), true,
                     {".csv:2", "'8'"});
}

TEST_CASE_FIXTURE(CsvFiles, "without a header, new rows may omit the label column") {
    const auto format_row = [](int i) {
        return format_text("{},{},{}", i % 3, make_random_feature(i), make_random_feature(i, 1));
    };
    const auto path = write_file("t.data", make_csv("", 60, format_row));
    const Dataset dataset = load_dataset({.path = path, .header = false, .label = {"1"}});
    const auto chunk = read_all_inputs(dataset, write_file("new.data", format_row(0).substr(2)));
    CHECK(chunk.rows[0].hash == dataset.hashes[0]);
    CHECK(chunk.rows[0].label.empty());
    check_read_error(dataset, write_file("wide.data", "7," + format_row(0)), false,
                     {"4 columns", "had 3"});
    check_read_error(dataset, write_file("narrow.data", "7\n"), false, {"1 column", "had 3"});
}

TEST_CASE_FIXTURE(CsvFiles, "a row of totals is not a sample") {
    DataOptions options = write_table("colour", get_color);
    write_file("t.csv", read_file(options.path) + "Total,,300\n");
    const Dataset dataset = load_dataset(options);
    CHECK(dataset.labels.size() == 100);
    CHECK(has_diagnostic(dataset.diagnostics, "totals"));
    CHECK(read_all_inputs(dataset, options.path).rows.size() == 100);
    const auto path = write_file("parts.csv", "kind,n\ntotal,1\npartial,2\ntotal,3\n");
    CHECK(read_table(path).get_row_count() == 3);
}

TEST_CASE_FIXTURE(CsvFiles, "there may be several summary rows, with the caption in any column") {
    const DataOptions options = write_table("colour", get_color);
    write_file("t.csv", read_file(options.path) + ",Sum:,300\n\nAverage,,3.04\n");
    CHECK(load_dataset(options).get_label_encoder().classes == StringList{"1", "2", "3", "4", "5"});
}

TEST_CASE_FIXTURE(CsvFiles, "a new row is not a summary row if the model has its category") {
    const Dataset dataset =
        load_dataset(write_table("kind", [](int i) { return i % 2 == 0 ? "total" : "partial"; }));
    const auto path = write_file("new.csv", "kind,x\npartial,1\ntotal,2\n");
    CHECK(read_all_inputs(dataset, path).rows.size() == 2);
}

TEST_CASE_FIXTURE(CsvFiles, "dates are excluded, as text or as day numbers") {
    const Dataset dataset = load_dataset(write_table("Visit date,seen,days_since_date", [](int i) {
        return format_text("{},2021-{:02}-01,{}", 44000 + i * 37 % 900, i % 12 + 1, i % 7);
    }));
    CHECK(get_feature_names(dataset) == StringList{"days_since_date", "x"});
    CHECK(has_diagnostic(dataset.diagnostics, "'Visit date' (a date), 'seen' (a date)"));
}

TEST_CASE_FIXTURE(CsvFiles, "a numeric column with many text placeholders is an error") {
    DataOptions options =
        write_table("dose", [](int i) { return i % 4 == 0 ? "NULL" : format_noise_value(i); });
    check_user_error(options, {".csv:2", "'dose'", "'NULL'", "data.missing"});
    options.missing = {"NULL"};
    CHECK(get_columns(load_dataset(options))[0].is_numeric);
}

TEST_CASE_FIXTURE(CsvFiles, "missing cells can cause target leakage") {
    const auto format_row = [](int i) {
        return format_text("{},{},{}", make_random_feature(i), i % 2 == 0 ? "" : "yes", i % 2);
    };
    check_user_error(write_csv("x,treated,grade", 100, format_row), {"'treated'", "determines"});
}

TEST_CASE_FIXTURE(CsvFiles, "an identifier's name may be a compound word") {
    const Dataset dataset = load_dataset(write_table(
        "studentid,lipid", [](int i) { return format_text("{},{}", 500 + i / 2, i % 31); }));
    CHECK(dataset.schema.options.group.column == "studentid");
    CHECK(get_feature_names(dataset) == StringList{"lipid", "x"});
}

TEST_CASE("Abalone has its published classes" * doctest::test_suite("real data")) {
    DataOptions options{.path = get_dataset_path("abalone.data"), .header = false, .label = {"9"}};
    options.bins = {7, 8, 9, 10, 11, 12, 14};
    const Dataset dataset = load_dataset(options);
    std::vector<int> counts(8);
    for (const std::int32_t label : dataset.labels) ++counts[label];
    CHECK(counts == std::vector{448, 391, 568, 689, 634, 487, 470, 490});
    CHECK(get_values(dataset).get_shape() == Shape{4177, 10});
    CHECK(std::abs(count_samples(dataset, Split::test) - 835) <= 2);
}
