// Each config in examples/ trains for one epoch on a small synthetic copy of its data set's layout.
#include <nlohmann/json.hpp>

#include "data/autodetect/csv_dialect.h"
#include "engine/core/files.h"
#include "tests/data/fixtures/fixtures.h"
#include "tests/tools/harness/harness.h"

using namespace rung;
using namespace rung::testing;

namespace {

constexpr int image_count = 60;
constexpr const char* split_names[] = {"train", "val", "test"};

struct RecipeFixture : Workspace {
    // Returns `name`.
    std::string add_image(const std::string& directory, const std::string& name, int seed) const {
        write_file(directory + "/" + name, encode_jpeg(make_noise_image(seed, 24)));
        return name;
    }

    void add_images(const std::string& directory, const TextGenerator& format_name) const {
        for (int i = 0; i < image_count; ++i) add_image(directory, format_name(i), i);
    }

    void run_script(const std::string& script, const std::string& argument,
                    const std::string& table) const {
        const ProcessResult result =
            Process({"sh", get_source_path("examples/papers/" + script), argument}, get_path())
                .wait_for_exit();
        REQUIRE_MESSAGE(result.exit_status == 0, result.stderr_text);
        write_file(table, result.stdout_text);
    }

    // Copies the config next to the data, and trains a narrow network from random weights at a
    // small image size. Returns split.csv.
    Table train_example_config(const std::string& recipe, int classes,
                               Index samples = image_count) const {
        write_file("job.json", rung::read_file(get_source_path("examples/" + recipe + ".json")));
        const nlohmann::json metrics =
            run_and_parse_json({"train", "job.json", "train.epochs=1", "data.size=32",
                                "model.width=4", "model.weights=null", "--out", "run"});
        CHECK(metrics["test"]["per_class"].size() == classes);
        Table split = read_table(*this / "run/split.csv");
        CHECK(split.get_row_count() == samples);
        return split;
    }

    void write_adience_fold(int fold) const {
        for (int split = 0; split < 3; ++split) {
            write_file(
                format_text("adience/folds/test_fold_is_{}/age_{}.txt", fold, split_names[split]),
                make_csv("", image_count / 3, [&](int row) {
                    const int i = 3 * row + split;
                    const std::string name = format_text(
                        "12345{}@N02/landmark_aligned_face.{}.112{}_34_o.jpg", i % 7, i / 4, i);
                    return format_text("{} {}", add_image("adience/aligned", name, i), i % 8);
                }));
        }
    }
};

// Returns `column` of the split.csv row whose input ends with `name`.
std::string_view find_cell(const Table& split, std::string_view name, const std::string& column) {
    for (Index row = 0; row < split.get_row_count(); ++row) {
        if (split.get_cell(row, 0).ends_with(name))
            return split.get_cell(row, split.require_column(column, "the test"));
    }
    return "(no such row)";
}

// Whether the images format_name(2k) and format_name(2k + 1) have the same split for every k.
bool are_pairs_in_same_split(const Table& split, const TextGenerator& format_name) {
    for (int i = 0; i < image_count; i += 2) {
        if (find_cell(split, format_name(i), "side") !=
            find_cell(split, format_name(i + 1), "side"))
            return false;
    }
    return true;
}

}  // namespace

TEST_CASE("Adience") {
    for (const auto& [paper, fold] : {std::pair("shaham", 0), std::pair("beckham", 4)}) {
        CAPTURE(paper);
        const RecipeFixture fixture;
        fixture.write_adience_fold(fold);
        const Table split =
            fixture.train_example_config(format_text("papers/{}-adience", paper), 8);
        CHECK(find_cell(split, ".11214_34_o.jpg", "label") == "6");
        CHECK(find_cell(split, ".11214_34_o.jpg", "side") == "test");
    }
}

TEST_CASE_FIXTURE(RecipeFixture, "HCI") {
    add_images("hci/decade_database",
               [](int i) { return format_text("19{}0s/{}.jpg", 3 + i % 5, i); });
    write_file("hci/decade_database/1930s/._0.jpg", "no image");
    CHECK(find_cell(train_example_config("papers/shaham-hci", 5), "/9.jpg", "label") == "1970s");
}

TEST_CASE_FIXTURE(RecipeFixture, "FG-NET") {
    const auto format_name = [](int i) {
        return format_text("{:03}A{:02}{}.JPG", i / 2 + 1, i + 5, i % 9 == 0 ? "a" : "");
    };
    add_images("fgnet/images", format_name);
    const Table split = train_example_config("papers/shaham-fgnet", 7);
    CHECK(find_cell(split, "014A32a.JPG", "label") == "3");
    CHECK(are_pairs_in_same_split(split, format_name));
}

TEST_CASE_FIXTURE(RecipeFixture, "AAF") {
    const auto format_name = [](int i) { return format_text("{:05}A{:02}.jpg", i, i + 2); };
    for (int i = 0; i < image_count; ++i) add_image("aaf/aglined faces", format_name(i), i / 2);
    const Table split = train_example_config("papers/shaham-aaf", 6);
    CHECK(find_cell(split, "00038A40.jpg", "label") == "3");
    CHECK(are_pairs_in_same_split(split, format_name));  // they are byte-identical
}

TEST_CASE_FIXTURE(RecipeFixture, "AFAD-Lite") {
    const auto format_name = [](int i) {
        return format_text("{}/{}/{}-{}.jpg", 18 + i / 2 % 22, 111 + i / 2 % 2, 100062 + i / 2,
                           i % 2);
    };
    add_images("AFAD-Lite", format_name);
    const Table split = train_example_config("papers/shaham-afad", 4);
    CHECK(find_cell(split, "39/112/100083-0.jpg", "label") == "3");
    CHECK(are_pairs_in_same_split(split, format_name));
}

TEST_CASE_FIXTURE(RecipeFixture, "EVA") {
    add_images("eva/images/EVA_together", [](int i) { return format_text("{}.jpg", 700 + i); });
    write_file("eva/votes_filtered.csv",
               make_csv("image_id=user_id=score=difficulty\r", 2 * image_count, [](int i) {
                   return format_text("{}=A{}={}.0=2.0\r", 700 + i % image_count, i,
                                      4 + i % 4 + i / image_count);
               }));
    run_script("eva-labels.sh", "eva/votes_filtered.csv", "eva/labels.csv");
    CHECK(contains(read_file("eva/labels.csv"), "\n702.jpg,6.5"));
    CHECK(find_cell(train_example_config("papers/shaham-eva", 5), "702.jpg", "label") == "3");
}

TEST_CASE_FIXTURE(RecipeFixture, "WIKI") {
    add_images("wiki_crop", [](int i) {
        return format_text("{:02}/100002{:02}_{}-05-05_2009.jpg", i % 7, i, 1995 - i);
    });
    add_image("wiki_crop", "17/1_2011-01-01_2009.jpg", image_count);
    add_image("wiki_crop", "17/2_1850-01-01_2009.jpg", image_count + 1);
    run_script("wiki-labels.sh", "wiki_crop", "wiki_crop/labels.csv");
    CHECK(contains(read_file("wiki_crop/labels.csv"),
                   "\n00/10000214_1981-05-05_2009.jpg,10000214,28\n"));
    CHECK(find_cell(train_example_config("papers/shaham-wiki", 6), "_1981-05-05_2009.jpg",
                    "label") == "1");
}

TEST_CASE_FIXTURE(RecipeFixture, "Kaggle's diabetic retinopathy") {
    const auto format_name = [](int i) {
        return format_text("{}_{}", 10 + i / 2, i % 2 == 0 ? "left" : "right");
    };
    add_images("retinopathy/train", [&](int i) { return format_name(i) + ".jpeg"; });
    write_file("retinopathy/trainLabels.csv", make_csv("image,level", image_count, [&](int i) {
                   return format_text("{},{}", format_name(i), i % 5);
               }));
    const Table split = train_example_config("papers/beckham-retinopathy", 5);
    CHECK(find_cell(split, "11_right", "label") == "3");
    CHECK(are_pairs_in_same_split(split, format_name));
}

TEST_CASE_FIXTURE(RecipeFixture, "Beckham and Pal's network on knee X-rays") {
    const auto format_name = [](int i) {
        return format_text("{}{}.jpg", 9000 + i / 2, "LR"[i % 2]);
    };
    add_images("knee", format_name);
    write_file("knee/labels.csv", make_csv("image,grade,patient,split", image_count, [&](int i) {
                   return format_text("{},{},{},{}", format_name(i), i % 5, 9000 + i / 2,
                                      split_names[i / 2 % 3]);
               }));
    CHECK(find_cell(train_example_config("papers/beckham-knee", 5), "9002R.jpg", "side") == "test");
}

TEST_CASE_FIXTURE(RecipeFixture, "RetinaMNIST") {
    std::map<std::string, std::string> arrays;
    for (const std::string split_name : split_names) {
        arrays[split_name + "_images"] = encode_npy(
            "|u1", "12, 28, 28, 3", as_byte_view(make_noise_image(split_name.size(), 168)));
        arrays[split_name + "_labels"] =
            encode_npy("|u1", "12, 1", {"\0\1\2\3\4\0\1\2\3\4\0\1", 12});
    }
    write_npz(*this / "retinamnist.npz", arrays, true);
    CHECK(find_cell(train_example_config("papers/shaham-retinamnist", 5, 36), "36", "side") ==
          "test");
}

TEST_CASE_FIXTURE(RecipeFixture, "Abalone") {
    const std::string config = get_source_path("examples/papers/shaham-abalone.json");
    CHECK(run_and_parse_json({"train", config, "train.epochs=1"})["test"]["per_class"].size() == 8);
}

TEST_CASE_FIXTURE(RecipeFixture, "the knee set") {
    write_file(
        "knee/labels.csv", make_csv("image,grade,patient,side,split", image_count, [&](int i) {
            const auto name = format_text("images/{}{}.jpg", 9000000 + i / 2, "LR"[i % 2]);
            return format_text("{},{},{},{},{}", add_image("knee", name, i), i % 5, 9000000 + i / 2,
                               "LR"[i % 2], split_names[(i >= 40) + (i >= 50)]);
        }));
    CHECK(find_cell(train_example_config("knee", 5), "9000020R.jpg", "side") == "validation");
}
