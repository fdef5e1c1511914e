// Splits, groups, folds and batches.
#include <cmath>
#include <map>
#include <set>

#include "data/dataset/batch_sampler.h"
#include "data/dataset/split_manifest.h"
#include "tests/data/fixtures/fixtures.h"

using namespace rung;
using namespace rung::testing;

namespace {

struct DataFiles : DataDirectory {
    DataOptions write_table(const std::string& columns, int row_count,
                            const TextGenerator& format_cells) const {
        return write_csv("x,y," + columns, row_count, [&](int i) {
            return format_text("{},{},", make_random_feature(i), make_random_feature(i, 1)) +
                   format_cells(i);
        });
    }

    // Classes of 700, 250 and 50 rows.
    DataOptions write_skewed_table() const {
        return write_table("grade", 1000, [](int i) {
            return i % 20 == 0 ? "2" : i % 20 <= 5 ? "1" : "0";
        });
    }
};

std::vector<int> count_classes(const Dataset& dataset, const std::vector<std::int32_t>& rows) {
    std::vector<int> counts(dataset.get_label_encoder().get_class_count());
    for (const std::int32_t row : rows) ++counts[dataset.labels[row]];
    return counts;
}

std::vector<std::int32_t> collect_indices(const BatchSampler& sampler) {
    std::vector<std::int32_t> rows;
    for (Index i = 0; i < sampler.size(); ++i)
        rows.append_range(sampler.get_batch(i).indices.values<std::int32_t>());
    return rows;
}

int get_patient_id(const std::string& row_number) { return (std::stoi(row_number) - 1) / 3; }

// Whether each group is in one split. `get_group` maps a sample's name to its group.
bool has_disjoint_groups(const Dataset& dataset,
                         int get_group(const std::string&) = get_patient_id) {
    std::map<int, std::set<Split>> splits;
    for (Index i = 0; i < std::ssize(dataset.splits); ++i)
        splits[get_group(dataset.get_sample_name(i))].insert(dataset.splits[i]);
    return std::ranges::all_of(splits, [](const auto& group) { return group.second.size() == 1; });
}

}  // namespace

TEST_CASE_FIXTURE(DataFiles, "a random split is stratified and seeded") {
    const DataOptions options = write_skewed_table();
    const Dataset dataset = load_dataset(options, {.seed = 3});
    CHECK(count_classes(dataset, dataset.get_split_indices(Split::test)) ==
          std::vector{140, 50, 10});
    CHECK(count_classes(dataset, dataset.get_split_indices(Split::validation)) ==
          std::vector{84, 30, 6});
    CHECK(dataset.splits == load_dataset(options, {.seed = 3}).splits);
    CHECK(dataset.splits != load_dataset(options, {.seed = 4}).splits);
    CHECK(format_split_csv(load_dataset(dataset.schema.options, {.seed = 3})) ==
          format_split_csv(dataset));
}

TEST_CASE_FIXTURE(DataFiles, "an empty split is an error") {
    DataOptions options = write_skewed_table();
    options.split_fractions = SplitFractions{0, 0.2};
    check_user_error(options, {"t.csv", "validation split would be empty", "data.split"});
    options.split_fractions = SplitFractions{0.5, 0.5};
    check_user_error(options, {"train split would be empty"});
    check_user_error(write_table("grade", 3, [](int i) { return std::to_string(i); }),
                     {"would be empty"});
    const auto format_test_row = [](int i) { return format_text("{},test", i % 2); };
    check_user_error(write_table("grade,set", 40, format_test_row), {"train split has 0 labeled"});
    const auto format_typo = [](int i) {
        return i == 5 ? "1,tset" : i % 2 == 0 ? "0,train" : "1,train";
    };
    check_user_error(write_table("grade,set", 40, format_typo), {".csv:7", "'tset'"});
}

TEST_CASE_FIXTURE(DataFiles, "a patient is in one split only") {
    for (const std::string column : {"patient", "PatientID", "subject no", "donor_id"}) {
        const DataOptions options = write_table(
            column + ",grade", 300, [](int i) { return format_text("{},{}", 500 + i / 3, i % 4); });
        const Dataset dataset = load_dataset(options);
        CHECK(has_disjoint_groups(dataset));
        CHECK(dataset.split_description.contains("100 groups by column '" + column));
        CHECK(get_values(dataset).get_shape()[1] == 2);
        CHECK(std::abs(count_samples(dataset, Split::test) - 60) <= 3);
    }
    DataOptions options =
        write_table("who,grade", 300, [](int i) { return format_text("P{},{}", i / 3, i % 4); });
    CHECK(has_disjoint_groups(load_dataset(options)));
    options.independent = true;
    CHECK(!has_disjoint_groups(load_dataset(options)));
}

TEST_CASE_FIXTURE(DataFiles, "repeated dates and free text are not groups") {
    const Dataset dataset = load_dataset(write_table("day,remark,grade", 100, [](int i) {
        return format_text("2024-{}-{},{},{}", i % 9 + 1, i % 7 + 1,
                           i < 5 ? "ok" : format_text("seen {} times", i), i % 4);
    }));
    CHECK(dataset.split_description.contains("no groups"));
}

TEST_CASE_FIXTURE(DataFiles, "a patient ID is detected in file names, across class directories") {
    const auto get_prefix = [](const std::string& name) {
        return std::stoi(std::filesystem::path(name).stem().string());
    };
    const char* format = "";
    SUBCASE("9000099L") { format = "{0}/{1}{2}.png"; }
    SUBCASE("10_left") { format = "{0}/{1}_{3}.png"; }
    const Dataset dataset = load_dataset(write_images(60, [&](int i) {
        return format_dynamic_text(format, i % 3, 100 + i / 2, "LR"[i % 2],
                                   i % 2 == 0 ? "left" : "right");
    }));
    CHECK(has_disjoint_groups(dataset, get_prefix));
    CHECK(dataset.split_description.contains("30 groups"));
}

TEST_CASE_FIXTURE(DataFiles, "a counter that restarts in each directory is not a group") {
    const char* format = "";
    SUBCASE("bare") { format = "{0}/{1}/{2}.png"; }
    SUBCASE("with the split and class") { format = "{0}/{1}/{0}_c{1}_{2:03}.png"; }
    const Dataset dataset = load_dataset(write_images(90, [&](int i) {
        return format_dynamic_text(format, StringList{"train", "val", "test"}[i / 30], i % 3,
                                   i % 30 / 3);
    }));
    CHECK(dataset.split_description.contains("no groups"));
    CHECK(count_samples(dataset, Split::test) == 30);
}

TEST_CASE_FIXTURE(DataFiles, "a group in two predefined splits is an error that names it") {
    DataOptions options = write_table("patient,grade,split", 90, [](int i) {
        return format_text("p{},{},{}", i / 3, i % 4, i < 61 ? "train" : "test");
    });
    check_user_error(options, {"'p20'", ".csv:62", ".csv:63", "data.group"});
    options.split_fractions.emplace();
    CHECK(has_disjoint_groups(load_dataset(options)));
}

TEST_CASE_FIXTURE(DataFiles, "identical images are in one split") {
    for (int i = 0; i < 60; ++i)
        write_file(format_text("all/{}/{}.png", i % 3, 1000 + i),
                   encode_png(make_noise_image(i / 2)));
    const Dataset sampled = load_dataset({.path = get_path() / "all", .size = ImageSize{8, 8}});
    CHECK(has_disjoint_groups(sampled, [](const std::string& name) {
        return std::stoi(name.substr(name.size() - 8)) / 2;
    }));
    CHECK(has_diagnostic(sampled.diagnostics, "30 duplicate images with conflicting labels"));

    for (int i = 0; i < 40; ++i) {
        write_file(format_text("fixed/{}/{}/{}.png", i < 30 ? "train" : "test", i % 2, i),
                   encode_png(make_noise_image(i == 0 ? 38 : i)));
    }
    const auto predefined = load_dataset({.path = get_path() / "fixed", .size = ImageSize{8, 8}});
    CHECK(count_samples(predefined, Split::test) == 10);
    const auto unused = predefined.get_split_indices(Split::unused);
    REQUIRE(unused.size() == 1);
    CHECK(predefined.get_sample_name(unused[0]).ends_with("train/0/0.png"));
}

TEST_CASE_FIXTURE(DataFiles, "the labels of a predefined test split do not affect training") {
    const auto write_test_labels = [&](const TextGenerator& format_label) {
        return write_table("grade,split", 200, [&](int i) {
            return i % 5 == 0 ? format_label(i) + ",test" : format_text("{},train", i % 3);
        });
    };
    const auto before =
        load_dataset(write_test_labels([](int i) { return std::to_string(i % 3); }));
    const Dataset after = load_dataset(write_test_labels([](int) { return "2.0"; }));
    CHECK(before.get_label_encoder() == after.get_label_encoder());
    CHECK(before.splits == after.splits);
    CHECK(as_byte_view(get_values(before)) == as_byte_view(get_values(after)));
    CHECK(collect_indices(BatchSampler(before, 16, 0, 0)) ==
          collect_indices(BatchSampler(after, 16, 0, 0)));
    CHECK(has_diagnostic(before.diagnostics, "no validation split"));
    check_user_error(write_test_labels([](int) { return "3"; }),
                     {".csv:2", "outside the scale", "data.classes"});
}

TEST_CASE_FIXTURE(DataFiles, "separate tables define splits, in any column order") {
    DataOptions options = write_skewed_table();
    options.validation_path = write_file("val.csv", "grade;y;x\n1;2,5;3\n");
    options.test_path = write_file("test.csv", "x,y,grade\n3,2.5,0\n1,1,7\n");
    check_user_error(options, {"test.csv:3"});
    options.missing = {"7"};
    const Dataset dataset = load_dataset(options);
    CHECK(dataset.get_split_indices(Split::validation) == std::vector{1000});
    CHECK(dataset.get_split_indices(Split::test) == std::vector{1001});
    CHECK(dataset.hashes[1000] == dataset.hashes[1001]);
}

TEST_CASE_FIXTURE(DataFiles, "folds hold out each sample once, in whole groups") {
    const auto samples = load_samples(
        write_table("patient,grade", 300, [](int i) { return format_text("{},{}", i / 3, i % 4); }),
        {}, 1);
    const std::vector<std::int32_t> test = make_dataset(samples, {}).get_split_indices(Split::test);
    for (const bool rotates_test : {false, true}) {
        std::multiset<std::int32_t> held_out;
        if (!rotates_test) held_out.insert(test.begin(), test.end());
        for (int fold = 0; fold < 4; ++fold) {
            const Dataset dataset = make_dataset(samples, {0, 4, fold, rotates_test});
            CHECK(has_disjoint_groups(dataset));
            CHECK((rotates_test || dataset.get_split_indices(Split::test) == test));
            held_out.insert_range(
                dataset.get_split_indices(rotates_test ? Split::test : Split::validation));
        }
        CHECK(held_out.size() == 300);
        CHECK(std::set(held_out.begin(), held_out.end()).size() == 300);
    }
}

TEST_CASE_FIXTURE(DataFiles, "the manifest matches each sample of a reordered, extended table") {
    // Each feature row occurs four times, so duplicates are in different splits.
    const auto format_row = [](int i) {
        return format_text("{},{},{}", make_random_feature(i / 4), make_random_feature(i / 4, 1),
                           i % 3);
    };
    const Dataset dataset = load_dataset(write_csv("x,y,grade", 200, format_row));
    SplitManifest manifest(read_split_csv(write_file("split.csv", format_split_csv(dataset)),
                                          dataset.get_label_encoder()));
    const auto path = write_file(
        "more.csv", make_csv("x,y,grade", 240, [&](int i) { return format_row(239 - i); }));
    std::multiset<std::pair<std::uint64_t, int>> tested, expected;
    Index unknown_count = 0;
    for (const InputRow& input : read_all_inputs(dataset, path, true).rows) {
        const std::optional<Split> split = manifest.match_sample(input.hash, input.class_index);
        if (split == Split::test) tested.emplace(input.hash, input.class_index);
        unknown_count += split ? 0 : 1;
    }
    for (const std::int32_t i : dataset.get_split_indices(Split::test))
        expected.emplace(dataset.hashes[i], dataset.labels[i]);
    CHECK(tested == expected);
    CHECK(unknown_count == 40);
    CHECK(manifest.match_sample(dataset.hashes[dataset.get_split_indices(Split::train)[0]], 0) ==
          Split::train);
}

TEST_CASE("find_first_duplicates distinguishes hashes that share a slot") {
    const std::uint64_t hashes[] = {15, 31, 15, 0, 47, 31, 0};
    CHECK(find_first_duplicates(hashes) == std::vector{0, 1, 0, 3, 4, 1, 3});
}

TEST_CASE_FIXTURE(DataFiles, "an epoch has each sample once, and batch sizes differ by at most 1") {
    const Dataset dataset = load_dataset(write_skewed_table());
    const BatchSampler sampler(dataset, 97, 0, 0);  // 680 = 7 * 97 + 1
    REQUIRE(sampler.size() == 8);
    CHECK(sampler.get_batch(7).size() == 85);
    CHECK(BatchSampler(dataset, 64, 0, 0).get_batch(0).size() == 62);
    CHECK(BatchSampler(dataset, 64, 0, 0).get_batch(10).size() == 61);
    std::vector<std::int32_t> rows = collect_indices(sampler);
    CHECK(sampler.get_batch(0).labels.elements()[5] == dataset.labels[rows[5]]);
    CHECK(rows == collect_indices(BatchSampler(dataset, 64, 0, 0)));
    CHECK(rows != collect_indices(BatchSampler(dataset, 97, 0, 1)));
    std::ranges::sort(rows);
    CHECK(rows == dataset.get_split_indices(Split::train));
}

TEST_CASE_FIXTURE(DataFiles, "data.balance weights or oversamples rare classes") {
    DataOptions options = write_skewed_table();
    CHECK(compute_class_weights(load_dataset(options)).empty());
    options.balance = Balance::weights;
    CHECK(compute_class_weights(load_dataset(options))[2] == doctest::Approx(20.0 / 3));
    options.balance = Balance::sampling;
    const Dataset dataset = load_dataset(options);
    const std::vector<std::int32_t> rows = collect_indices(BatchSampler(dataset, 32, 0, 0));
    for (const int count : count_classes(dataset, rows)) CHECK(std::abs(3 * count - 680) < 3);
    CHECK(std::ranges::all_of(rows, [&](int row) { return dataset.splits[row] == Split::train; }));
}

TEST_CASE("the knee dataset's groups and splits are inferred" * doctest::test_suite("real data")) {
    const auto dataset =
        load_dataset({.path = get_dataset_path("knee/labels.csv"), .label = {"grade"}});
    CHECK(count_samples(dataset, Split::train) == 2000);
    CHECK(count_samples(dataset, Split::test) == 800);
    CHECK(get_values(dataset).get_type() == TensorType{DType::u8, {3200, 224, 224, 1}});
    CHECK(dataset.split_description.contains("1600 groups by column 'patient'"));
}
