// Image directories, tables of image paths and .npz files, for training and for prediction.
#include "data/readers/image_arrays.h"
#include "engine/core/files.h"
#include "tests/data/fixtures/fixtures.h"

using namespace rung;
using namespace rung::testing;

namespace {

struct ImageFiles : DataDirectory {
    DataOptions options{.path = get_path(), .size = ImageSize{8, 8}};

    void write_classes() const {
        write_images(30, [](int i) { return format_text("{}/{}.png", i % 3, i); });
    }

    // Images Pics/Scan_N.png, and a table that lists them by `name_format`, with {} for N.
    void write_table(const std::string& name_format) {
        write_images(30, [](int i) { return format_text("Pics/Scan_{}.png", i); });
        const auto format_row = [&](int i) {
            return format_dynamic_text(name_format + ",{}", i, i % 3);
        };
        options.path = write_file("list.csv", make_csv("image,grade", 30, format_row));
        options.label = {"grade"};
    }
};

struct NpzFile : TemporaryDirectory {
    DataOptions options{.path = get_path() / "m.npz"};
};

std::string get_parent_name(const std::string& name) {
    return std::filesystem::path(name).parent_path().filename().string();
}

// The value of one pixel after `sample_images`, in [0, 1].
double get_brightness(const PreparedInputs& inputs, Index row) {
    return get_pixel(inputs.values.slice_rows(row, 1), 4, 4) * inputs.gains[row] /
           cache_white_level;
}

std::string encode_uniform_png(DType dtype, double value) {
    return encode_png(make_image(dtype, {12, 12, 1}, [=](Index, Index, Index) { return value; }));
}

std::map<std::string, std::string> make_medmnist_arrays(int channels) {
    std::map<std::string, std::string> arrays;
    for (const std::string split : {"train", "val", "test"}) {
        const Tensor noise = make_noise_image(split.size(), 36);
        const auto pixels = as_byte_view(noise).substr(0, 6UZ * 4 * 5 * channels);
        arrays[split + "_images"] =
            encode_npy("|u1", channels == 1 ? "6, 4, 5" : "6, 4, 5, 3", pixels);
        const std::vector<std::int64_t> labels = {0, 1, 2, 0, 1, 2};
        arrays[split + "_labels"] =
            encode_npy("<i8", "6, 1", {reinterpret_cast<const char*>(labels.data()), 48});
    }
    return arrays;
}

}  // namespace

TEST_CASE_FIXTURE(ImageFiles, "class directories 1 to 12 are in numeric order") {
    write_images(60, [](int i) { return format_text("{}/{}.png", i % 12 + 1, i); });
    const Dataset dataset = load_dataset(options);
    REQUIRE(dataset.get_label_encoder().get_class_count() == 12);
    for (Index i = 0; i < 60; ++i)
        CHECK(dataset.labels[i] + 1 == std::stoi(get_parent_name(dataset.get_sample_name(i))));
}

TEST_CASE_FIXTURE(ImageFiles, "a class absent from the validation split shifts no index") {
    write_images(40, [](int i) {
        const char* splits[] = {"train", "train", "Val", "test"};
        return format_text("{}/{}/{}.png", splits[i / 10], i / 10 == 2 ? 2 + i % 2 : i % 4, i);
    });
    const Dataset dataset = load_dataset(options);
    CHECK(count_samples(dataset, Split::validation) == 10);
    for (Index i = 0; i < 40; ++i)
        CHECK(dataset.labels[i] == std::stoi(get_parent_name(dataset.get_sample_name(i))));
    for (const InputRow& row : read_all_inputs(dataset, get_path() / "Val", true).rows)
        CHECK(row.class_index == std::stoi(get_parent_name(row.name)));
}

TEST_CASE_FIXTURE(ImageFiles, "hidden files, non-image files and link cycles are skipped") {
    write_classes();
    for (const char* name :
         {"0/._3.png", "1/Thumbs.db", ".DS_Store", "notes.txt", "__MACOSX/0/a.png"})
        write_file(name, "junk");
    std::filesystem::create_directory_symlink(get_path(), get_path() / "2/loop");
    const Dataset dataset = load_dataset(options);
    CHECK(dataset.labels.size() == 30);
    CHECK(has_diagnostic(dataset.diagnostics, "Skipped 5 files"));
}

TEST_CASE_FIXTURE(ImageFiles, "labels and groups are read from paths by a pattern") {
    write_images(40, [](int i) { return format_text("images/{:03}A{:02}.JPG", i / 4, i); });
    options.label.pattern = "A([0-9]+)";
    options.group.pattern = "([0-9]+)A";
    options.bins = {10, 20, 30};
    const Dataset dataset = load_dataset(options);
    CHECK(dataset.labels[25] == 2);
    CHECK(dataset.split_description.contains("10 groups"));
    CHECK(read_all_inputs(dataset, get_path() / "images/006A25.JPG").rows[0].label == "2");
    options.group.pattern = "(00[0-8])A";
    check_user_error(options, {"009A36.JPG", "data.group"});
    options.label.pattern = "A[0-9]+";
    check_user_error(options, {"data.label", "has 0 capture groups"});
    options.label.pattern = "A([0-9";
    check_user_error(options, {"data.label", "regular expression"});
}

TEST_CASE_FIXTURE(ImageFiles, "image names may omit extensions or vary in case and separator") {
    for (const char* format :
         {"Pics/Scan_{}.png", "Pics\\Scan_{}.png", "pics/scan_{}.PNG", "Pics/Scan_{}", "Scan_{}",
          "Pics/Scan_{}.tif", "C:\\Users\\me\\Pics\\Scan_{}.png"}) {
        CAPTURE(format);
        write_table(format);
        const Dataset dataset = load_dataset(options);
        CHECK(get_sample_bytes(dataset, 17) == as_byte_view(make_noise_image(17)));
        CHECK(read_all_inputs(dataset, options.path, true).rows[17].hash == dataset.hashes[17]);
    }
}

TEST_CASE_FIXTURE(ImageFiles, "a table's images may be in several directories") {
    write_table("Scan_{}");
    std::filesystem::rename(get_path() / "Pics/Scan_17.png", write_file("More/Scan_17.png", ""));
    CHECK(get_sample_bytes(load_dataset(options), 17) == as_byte_view(make_noise_image(17)));
}

TEST_CASE_FIXTURE(ImageFiles, "split directories require a train directory") {
    write_images(
        30, [](int i) { return format_text("{}/{}.png", i % 2 == 0 ? "valid" : "invalid", i); });
    options.classes = {"invalid", "valid"};
    CHECK(load_dataset(options).labels.size() == 30);

    write_images(21, [](int i) {
        return format_text("splits/{}/{}/{}.png", i < 20 ? "train" : "other", i % 2, i);
    });
    const Dataset dataset = load_dataset({.path = get_path() / "splits", .size = options.size});
    CHECK(dataset.labels.size() == 20);
    CHECK(has_diagnostic(dataset.diagnostics, "1 image outside"));
    CHECK(read_all_inputs(dataset, get_path() / "splits").rows.size() == 21);
}

TEST_CASE_FIXTURE(ImageFiles, "a name that matches two files or two directories is an error") {
    write_table("Scan_{}");
    write_file("Pics/Scan_4.jpg", encode_jpeg(make_noise_image(4)));
    check_user_error(options, {"list.csv:6", "Scan_4.jpg", "Scan_4.png"});
    write_images(30, [](int i) { return format_text("Masks/Scan_{}.png", i); });
    check_user_error(options, {"Masks", "Pics", "data.image_folder"});
    options.image_directory = get_path() / "Masks";
    CHECK_NOTHROW(load_dataset(options));
}

TEST_CASE_FIXTURE(ImageFiles, "unreadable images are listed, skippable, and fail per row") {
    write_classes();
    write_file("0/truncated.png", encode_png(make_noise_image(50)).substr(0, 60));
    write_file("1/empty.jpg", "");
    write_file("2/scan.tif", std::string("II*\0", 4));
    check_user_error(options, {"3 images", "truncated.png", "empty.jpg", "scan.tif", "TIFF",
                               "data.skip_unreadable"});
    write_file("2/scan.png", encode_png(make_noise_image(51)));
    options.skip_unreadable = true;
    const Dataset dataset = load_dataset(options);
    CHECK(count_samples(dataset, Split::unused) == 2);
    CHECK(has_diagnostic(dataset.diagnostics, "Skipped 2 unreadable images"));

    std::vector<DataSource> sources;
    for (const char* name : {"0/0.png", "0/truncated.png", "absent.png", "1/1.png"})
        sources.emplace_back(get_path() / name);
    InputReader reader(dataset.schema.preprocessing, sources, false, 2);
    std::vector<bool> has_error;
    while (const std::optional<InputChunk> chunk = reader.read_chunk(3)) {
        for (Index i = 0; i < std::ssize(chunk->rows); ++i)
            has_error.push_back(chunk->errors.contains(i));
    }
    CHECK(has_error == std::vector{false, true, true, false});
}

TEST_CASE_FIXTURE(ImageFiles, "12-bit images share the white level of the training split") {
    for (int i = 0; i < 20; ++i)
        write_file(format_text("train/{}/{:02}.png", i / 10, i),
                   encode_uniform_png(DType::u16, 1000 + 100 * i));
    write_file("val/0/eight.png", encode_uniform_png(DType::u8, 51));
    write_file("test/1/bright.png", encode_uniform_png(DType::u16, 60000));
    const Dataset dataset = load_dataset(options);  // in order of path: test, train, val
    CHECK(dataset.schema.preprocessing.find_image_transform()->white_level_16bit == 4095);
    CHECK(get_brightness(dataset.get_input(), 1) == doctest::Approx(1000.0 / 4095));
    CHECK(get_brightness(dataset.get_input(), 20) == doctest::Approx(2900.0 / 4095));
    CHECK(get_brightness(dataset.get_input(), 21) == doctest::Approx(0.2));
    CHECK(has_diagnostic(dataset.diagnostics, "Clipped 1 16-bit image"));
    CHECK(get_brightness(read_all_inputs(dataset, get_path() / "train/0/00.png").inputs, 0) ==
          get_brightness(dataset.get_input(), 1));
}

TEST_CASE_FIXTURE(ImageFiles, "a model of 8-bit images rejects a 12-bit image") {
    write_classes();
    const Dataset dataset = load_dataset(options);
    const auto read_image = [&](int value) {
        return read_all_inputs(dataset, write_file("x.png", encode_uniform_png(DType::u16, value)));
    };
    CHECK(read_image(3000).errors.at(0).message.contains("white level"));
    CHECK(get_brightness(read_image(257 * 204).inputs, 0) == doctest::Approx(0.8));
}

TEST_CASE_FIXTURE(ImageFiles, "training and prediction prepare identical pixels, with any cache") {
    for (int i = 0; i < 20; ++i) {
        const Tensor image = make_noise_image(i, 30 + i);
        write_file(format_text("{}/{}.jpg", i % 2, i),
                   i % 3 == 0 ? encode_png(image) : encode_jpeg(image, i % 8 + 1));
    }
    options.size = ImageSize{160, 120};
    options.augment.crop = 0.8;
    options.region = {0.1, 0, 1, 0.9};
    const Dataset dataset = load_dataset(options);
    REQUIRE(get_values(dataset).get_shape() == Shape{20, 150, 200, 3});
    CHECK(as_byte_view(read_all_inputs(dataset, get_path()).inputs.values) ==
          as_byte_view(get_values(dataset).to_dtype(DType::u16)));
    options.memory_mb = 1;
    const Dataset on_disk = load_dataset(options);
    CHECK(as_byte_view(get_values(on_disk)) == as_byte_view(get_values(dataset)));
    CHECK(read_file("/proc/self/maps").contains("rung-images"));
}

TEST_CASE_FIXTURE(NpzFile, "an .npz file may be stored or deflated, and gray or color") {
    for (const bool is_deflated : {false, true}) {
        for (const int channels : {1, 3}) {
            const auto arrays = make_medmnist_arrays(channels);
            write_npz(options.path, arrays, is_deflated);
            const Dataset dataset = load_dataset(options);
            CHECK(get_values(dataset).get_shape() == Shape{18, 4, 5, channels});
            CHECK(arrays.at("val_images").ends_with(get_sample_bytes(dataset, 6, 6)));
            CHECK(dataset.get_split_indices(Split::test) == std::vector{12, 13, 14, 15, 16, 17});
            const InputRow last = read_all_inputs(dataset, options.path, true).rows.back();
            CHECK((last.name == "18" && last.class_index == 2 && last.split == Split::test &&
                   last.hash == dataset.hashes[17]));
        }
    }
}

TEST_CASE_FIXTURE(NpzFile, "an .npz file may use any valid form of the npy header") {
    std::string images = encode_npy(">u2", "2L, 1L, 1L", "\1\2\3\4");
    std::ranges::replace(images, '\'', '"');
    std::string labels = encode_npy(">i2", "2, 1", std::string("\0\3\0\5", 4));
    labels.replace(labels.find("False"), 5, "True ");
    write_npz(options.path, {{"images", images}, {"labels", labels}}, false);
    const SampleManifest manifest = list_npz(options.path, 0);
    CHECK(manifest.labels == StringList{"3", "5"});
    CHECK(manifest.images.at(1).pixels.elements()[0] == 0x304);

    images[6] = 4;
    write_npz(options.path, {{"images", images}}, false);
    check_user_error(options, {"version 4"});
}

TEST_CASE_FIXTURE(NpzFile, "the error for a corrupt .npz file names the array") {
    check_user_error(options, {"m.npz", "cannot read"});
    write_npz(options.path, make_medmnist_arrays(1), false);
    std::string file = read_file(options.path);
    write_file("m.npz", file.substr(0, file.size() / 2));
    check_user_error(options, {"m.npz", "again"});
    file[200] ^= 1;
    write_file("m.npz", file);
    check_user_error(options, {"array test_images", "corrupt"});

    const auto check_array = [&](const char* name, const std::string& array, StringList parts) {
        auto arrays = make_medmnist_arrays(1);
        arrays[name] = array;
        write_npz(options.path, arrays, true);
        check_user_error(options, parts);
    };
    check_array("val_labels", encode_npy("|u1", "2,", "\1\1"),
                {"val_labels", "2 values for 6 images"});
    check_array("val_images", encode_npy("|u1", "0, 4, 5", ""), {"val_images", "has 0 images"});
    check_array("val_images", encode_npy("<f4", "1, 1, 1", "abcd"), {"uint8", "got f32"});
    check_array("val_images", encode_npy("|u1", "6, 4000, 5000", "short"), {"truncated"});
    check_array("val_images", encode_npy("|u1", "99999999999, 99999999999, 5", ""), {"limit"});
}

TEST_CASE("RetinaMNIST has its published split" * doctest::test_suite("real data")) {
    const Dataset dataset = load_dataset({.path = get_dataset_path("retinamnist.npz")});
    CHECK(get_values(dataset).get_shape() == Shape{1600, 28, 28, 3});
    CHECK(count_samples(dataset, Split::train) == 1080);
    CHECK(count_samples(dataset, Split::validation) == 120);
    CHECK(dataset.get_label_encoder().get_class_count() == 5);
}

TEST_CASE_FIXTURE(ImageFiles, "split directories may be inside class directories") {
    write_images(30, [](int i) {
        return format_text("{}/{}_images/{}.png", i % 3, i < 21 ? "train" : "test", i);
    });
    const Dataset dataset = load_dataset(options);
    CHECK(count_samples(dataset, Split::test) == 9);
    for (const std::int32_t sample : dataset.get_split_indices(Split::test))
        CHECK(get_parent_name(dataset.get_sample_name(sample)) == "test_images");
}

TEST_CASE_FIXTURE(ImageFiles, "evaluation skips the images that data.image excludes") {
    write_images(
        60, [](int i) { return format_text("{}/{}_{}.png", i % 3, i, i < 30 ? "photo" : "mask"); });
    options.image.pattern = "_photo";
    const Dataset dataset = load_dataset(options);
    CHECK(read_all_inputs(dataset, options.path, true).rows.size() == 30);
    CHECK(read_all_inputs(dataset, options.path).rows.size() == 60);
}
