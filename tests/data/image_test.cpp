// Decoding, resizing and augmenting single images.
#include <cmath>

#include "data/codecs/decode.h"
#include "data/transforms/augmentation.h"
#include "engine/core/files.h"
#include "tests/data/fixtures/fixtures.h"

using namespace rung;
using namespace rung::testing;
using namespace std::string_literals;

namespace {

Tensor decode_file(std::string_view bytes) {
    const auto image = decode_image(bytes);
    if (!image) throw Error(image.error());
    return *image;
}

void check_decode_error(const std::string& bytes, const StringList& parts) {
    check_user_error([&] { decode_file(bytes); }, parts);
}

double compute_mean_error(const Tensor& a, const Tensor& b) {
    REQUIRE(a.get_shape() == b.get_shape());
    double sum = 0;
    for (Index i = 0; i < a.get_element_count(); ++i)
        sum += std::abs(a.elements()[i] - b.elements()[i]);
    return sum / static_cast<double>(a.get_element_count());
}

const Tensor gradient = make_image(DType::u8, {16, 24, 3}, [](Index x, Index y, Index c) {
    return c == 0 ? 10 * x : c == 1 ? 15 * y : 90;
});

std::vector<float> sample_transform(const Augmentation& augment, const ImageTransform& transform,
                                    int seed) {
    std::vector<float> view(sampling_transform_size);
    sample_augmentation(augment, transform, 1, Random(seed), view.data());
    return view;
}

}  // namespace

TEST_CASE("PNG, BMP and JPEG files decode to the encoded pixels") {
    CHECK(compute_mean_error(decode_file(encode_png(gradient)), gradient) == 0);
    CHECK(compute_mean_error(decode_file(encode_bmp(gradient)), gradient) == 0);
    CHECK(compute_mean_error(decode_file(encode_jpeg(gradient)), gradient) < 2);
}

TEST_CASE("alpha is composited over white") {
    const Tensor rgba = make_image(DType::u8, {1, 3, 4}, [](Index x, Index, Index c) {
        return c < 3 ? 0 : std::min<Index>(255, 128 * x);
    });
    const Tensor image = decode_file(encode_png(rgba));
    REQUIRE(image.get_shape() == Shape{1, 3, 3});
    CHECK(std::vector{get_pixel(image, 0, 0), get_pixel(image, 1, 0), get_pixel(image, 2, 0)} ==
          std::vector<double>{255, 127, 0});
}

TEST_CASE("EXIF orientation is applied in both byte orders") {
    // In portrait mode, a phone stores the scene's top along the left edge, with orientation 6.
    const Tensor stored = make_image(DType::u8, {24, 16, 3}, [&](Index x, Index y, Index c) {
        return get_pixel(gradient, 23 - y, x, c);
    });
    for (const bool big_endian : {false, true}) {
        CHECK(compute_mean_error(decode_file(encode_jpeg(stored, 6, big_endian)), gradient) < 2);
    }
    CHECK(decode_file(encode_jpeg(stored, 99)).get_shape() == stored.get_shape());
}

TEST_CASE("truncated, unsupported and oversized files return a diagnostic") {
    for (const std::string& file :
         {encode_png(gradient), encode_bmp(gradient), encode_jpeg(gradient)}) {
        for (const std::size_t size : {std::size_t{9}, file.size() / 2, file.size() - 30}) {
            check_decode_error(file.substr(0, size), {"cannot decode"});
        }
    }
    check_decode_error(std::string(128, '\0') + "DICM", {"DICOM", "dcmj2pnm"});
    check_decode_error("II*\0...."s, {"TIFF", "convert"});
    check_decode_error("\0\0\0\x18"s + "ftypheic", {"HEIC", "convert"});
    check_decode_error("RIFF....WEBP", {"WebP", "convert"});
    check_decode_error("<html>", {"not a JPEG"});
    std::string oversized = encode_png(make_noise_image(0));
    oversized[18] = oversized[22] = '\x70';  // 28680 pixels per side
    check_decode_error(oversized, {"28680x28680"});
}

TEST_CASE("a file whose pixel data does not match its header is rejected") {
    std::string bmp = encode_bmp(gradient);
    bmp.replace(2, 4, 4, '\0');  // the file size field, which many encoders leave zero
    CHECK(compute_mean_error(decode_file(bmp), gradient) == 0);
    check_decode_error(bmp.substr(0, bmp.size() - 1), {"truncated"});

    std::string jpeg = encode_jpeg(gradient);
    const std::string with_thumbnail = std::string(jpeg).insert(2, "\xff\xe2\0\4\xff\xd9"s);
    CHECK(compute_mean_error(decode_file(with_thumbnail), gradient) < 2);
    check_decode_error(with_thumbnail.substr(0, jpeg.size() - 30), {"(truncated)"});
    check_decode_error(jpeg.substr(0, jpeg.find("\xff\xda")) + "\xff\xd9", {"truncated"});
    check_decode_error(std::string(jpeg).replace(jpeg.find("\xff\xc4") + 5, 16, 16, '\xfe'),
                       {"corrupt"});
    check_decode_error(jpeg.replace(jpeg.find("\xff\xc0") + 5, 4, 4, '\x30'), {"truncated"});

    // The stream of a 2000x2000 image with a 1x1 header.
    std::string png = encode_png(Tensor(DType::u8, {2000, 2000, 1}));
    check_decode_error(png.replace(16, 8, "\0\0\0\1\0\0\0\1"s), {"corrupt"});
}

TEST_CASE("EXIF orientation is read from a LONG tag, a PNG chunk, and after JPEG padding") {
    const std::string long_type_exif = "MM\0*\0\0\0\x08\0\1\1\x12\0\4\0\0\0\1\0\0\0\6"s;
    for (const std::string& block : {long_type_exif, "Exif\0\0"s + long_type_exif}) {
        const std::string chunk = "\0\0\0"s + static_cast<char>(block.size()) + "eXIf" + block;
        CHECK(decode_file(encode_png(gradient).insert(33, chunk + "....")).get_shape()[0] == 24);
    }
    const std::string after_padding = encode_jpeg(gradient, 6).insert(2, "\xff\xe2\0\2\0\0\xff"s);
    CHECK(decode_file(after_padding).get_shape()[0] == 24);
}

TEST_CASE("a CgBI PNG is converted from BGR to RGB") {
    // A CgBI chunk, and a stream without the 2-byte zlib header.
    std::string png = encode_png(Tensor::of<std::uint8_t>({1, 1, 3}, {10, 20, 30}));
    png[36] -= 2;
    png.erase(41, 2).insert(8, "\0\0\0\0CgBI...."s);
    CHECK(get_pixel(decode_file(png), 0, 0, 0) == 30);
}

TEST_CASE("downscaling is antialiased") {
    const Tensor stripes = make_image(DType::u8, {240, 240, 1},
                                      [](Index x, Index, Index) { return x % 3 == 0 ? 255 : 0; });
    for (const Index side : {16, 26, 40})
        CHECK(std::abs(get_pixel(resize_image(stripes, {side, side}), 8, 8) - 85) <= 2);
}

TEST_CASE("resize_image matches Pillow's bicubic filter exactly") {
    const Tensor image = make_image(
        DType::u8, {7, 11, 1}, [](Index x, Index y, Index) { return (7 * x * x + 61 * y) % 256; });
    const auto resize_to_vector = [&](ImageSize size) {
        return std::vector<int>(std::from_range, resize_image(image, size).values<std::uint8_t>());
    };
    CHECK(resize_to_vector({4, 3}) ==
          std::vector{57, 139, 156, 155, 173, 137, 125, 139, 106, 135, 136, 140});
    CHECK(resize_to_vector({13, 1}) ==
          std::vector{118, 125, 110, 119, 144, 144, 138, 144, 124, 139, 148, 134, 152});
}

TEST_CASE("downscaling by a non-integer factor preserves pixel positions") {
    const Tensor ramp = make_image(DType::u16, {331, 503, 1},
                                   [](Index x, Index y, Index) { return 50 * (x + y + 1); });
    const Tensor downscaled = resize_image(ramp, {20, 10});
    for (const Index x : {2, 17})
        CHECK(get_pixel(downscaled, x, 7) ==
              doctest::Approx(50 * ((x + 0.5) * 503 / 20 + 7.5 * 331 / 10)).epsilon(1e-3));
}

TEST_CASE("a 16:9 image is resized without cropping unless a region is set") {
    const Tensor frame = make_image(DType::u8, {90, 160, 1}, [](Index x, Index y, Index) {
        return x >= 150 && y >= 80 ? 255 : 0;
    });
    ImageTransform transform{{32, 32}, {32, 32}};
    CHECK(get_pixel(transform.prepare_image(frame).pixels, 31, 31) > 240);
    transform.region = {0.25, 0, 0.75, 1};
    CHECK(get_pixel(transform.prepare_image(frame).pixels, 31, 31) == 0);

    // If training crops, the inference transform still covers the whole stored image.
    float view[sampling_transform_size];
    ImageTransform{{32, 32}, {40, 40}}.write_full_image_transform(1, view);
    CHECK(view[0] * -0.5 + view[2] == -0.5);
    CHECK(view[4] * 31.5 + view[5] == 39.5);
}

TEST_CASE("fundus preprocessing normalizes illumination and radius, and preserves a lesion") {
    const auto make_fundus_image = [](Index radius, double brightness) {
        return make_image(DType::u8, {200, 300, 3}, [=](Index x, Index y, Index) {
            const double u = (double(x) - 149.5) / double(radius);
            const double v = (double(y) - 99.5) / double(radius);
            if (std::hypot(u, v) > 1) return 0.0;
            return brightness + 20 * u + (std::hypot(u - 0.5, v) < 0.04 ? 40 : 0);
        });
    };
    const Tensor reference = enhance_fundus(make_fundus_image(100, 160), {128, 128});
    const Tensor darker = enhance_fundus(make_fundus_image(80, 70), {128, 128});
    CHECK(compute_mean_error(reference, darker) < 1.5);
    CHECK(get_pixel(reference, 0, 0) == 128);
    CHECK(std::abs(get_pixel(reference, 40, 64) - 128) < 4);
    CHECK(get_pixel(reference, 96, 64) > 170);
}

TEST_CASE("the default augmentation is the identity, and flips and crops have integer offsets") {
    const ImageTransform identity{{20, 10}, {20, 10}};
    std::vector<float> expected(sampling_transform_size);
    identity.write_full_image_transform(1, expected.data());
    CHECK(sample_transform({}, identity, 1) == expected);

    // Counts by the source coordinates of the first and last output pixel.
    std::map<std::vector<float>, int> corners;
    for (int seed = 0; seed < 400; ++seed) {
        const auto v = sample_transform({.flip_horizontal = true}, {{20, 10}, {22, 10}}, seed);
        ++corners[{v[2], v[5], 19 * v[0] + 9 * v[1] + v[2], 19 * v[3] + 9 * v[4] + v[5]}];
    }
    CHECK(corners.size() == 6);
    CHECK(corners[{0, 0, 19, 9}] > 40);
    CHECK(corners[{21, 0, 2, 9}] > 40);
    CHECK(std::abs(sample_transform({.flip_vertical = true}, identity, 1)[4]) == 1);
}

TEST_CASE("rotation and scaling are bounded and centered, and color jitter preserves gray") {
    double max_angle = 0;
    for (int seed = 0; seed < 200; ++seed) {
        const Augmentation augment{.rotate = 20, .scale = 0.1, .saturation = 0.5, .hue = 0.3};
        const std::vector<float> v = sample_transform(augment, {{21, 11}, {21, 11}}, seed);
        CHECK(10 * v[0] + 5 * v[1] + v[2] == doctest::Approx(10));
        CHECK(10 * v[3] + 5 * v[4] + v[5] == doctest::Approx(5));
        CHECK(std::abs(1 / std::hypot(v[0], v[3]) - 1) <= 0.1001);
        max_angle = std::max(max_angle, std::abs(std::atan2(v[3], v[0])) * 180 / M_PI);
        for (const int row : {6, 10, 14})
            CHECK(v[row] + v[row + 1] + v[row + 2] == doctest::Approx(1));
        const std::vector<float> c = sample_transform({.contrast = 0.4}, {{8, 8}, {8, 8}}, seed);
        CHECK(c[6] != 1);
        CHECK(0.5 * c[6] + c[9] == doctest::Approx(0.5));
    }
    CHECK(max_angle == doctest::Approx(20).epsilon(0.03));
}

TEST_CASE("every valid PngSuite file loads" * doctest::test_suite("real data")) {
    int file_count = 0;
    for (const auto& entry : std::filesystem::directory_iterator(get_dataset_path("formats/png"))) {
        if (entry.path().extension() != ".png") continue;
        const std::string name = entry.path().filename().string();
        CAPTURE(name);
        const std::string bytes = read_file(entry.path());
        const Tensor image = decode_file(bytes);
        CHECK(image.get_type() == probe_image(bytes));
        CHECK((image.get_dtype() == DType::u16) == name.ends_with("16.png"));
        if (name.starts_with("basi")) {  // the interlaced version of a basn file
            const auto path = get_dataset_path("formats/png/basn" + name.substr(4));
            CHECK(compute_mean_error(image, decode_file(read_file(path))) == 0);
        }
        ++file_count;
    }
    CHECK(file_count > 150);
}

TEST_CASE("all eight EXIF orientations decode to the same image" *
          doctest::test_suite("real data")) {
    const auto load_photo = [](int orientation) {
        const Tensor image = decode_file(
            read_file(get_dataset_path(format_text("formats/exif/Landscape_{}.jpg", orientation))));
        CHECK(image.get_shape()[1] > image.get_shape()[0]);
        return resize_image(image, {60, 40});
    };
    const Tensor upright = load_photo(1);
    // The photos differ only in an overlaid digit.
    for (int orientation = 2; orientation <= 8; ++orientation)
        CHECK(compute_mean_error(load_photo(orientation), upright) < 2);
}
