// Generates each fuzzer's seeds and checks that its target accepts them, since rejected seeds would
// not reach the code after validation. They are written to the directory RUNG_FUZZ_SEEDS, if set.
#include <nlohmann/json.hpp>

#include "engine/backends/reference/reference_backend.h"
#include "engine/core/files.h"
#include "models/heads/head.h"
#include "tests/data/fixtures/fixtures.h"
#include "tests/fuzz/targets.h"
#include "tools/config/config.h"
#include "tools/inference/ensemble.h"

namespace rung::testing {
namespace {

using namespace std::string_literals;

std::string join_fuzz_inputs(const std::string& first, const std::string& second) {
    return first + std::string(fuzz_separator) + second;
}

StringList make_exif_seeds() {
    const std::string jpeg = encode_jpeg(make_noise_image(0), 6, true);
    const std::string tiff = jpeg.substr(jpeg.find("MM"), 26);
    std::string png = encode_png(make_noise_image(0));
    png.insert(33, "\0\0\0\x1a"s + "eXIf" + tiff + "....");
    return {jpeg, encode_jpeg(make_noise_image(1), 3), png, encode_bmp(make_noise_image(2))};
}

StringList make_npy_seeds(const TemporaryDirectory& directory) {
    const std::string bytes(48, '\1');
    const std::string gray = encode_npy("|u1", "2, 4, 6", bytes);
    StringList seeds = {
        join_fuzz_inputs(encode_npy(">u2", "2, 2, 2, 3", bytes), encode_npy("|b1", "2,", "\1\1"))};
    for (const std::string type : {"<i1", "<u2", ">i4", "<i8", "<f4", "<f8"}) {
        seeds.push_back(
            join_fuzz_inputs(gray, encode_npy(type, "2, 1", bytes.substr(0, 2 * (type[2] - '0')))));
    }
    for (const bool deflated : {false, true}) {
        write_npz(directory / "seed.npz",
                  {{"train_images", gray}, {"train_labels", encode_npy("|u1", "2,", "\1\2")}},
                  deflated);
        seeds.push_back(read_file(directory / "seed.npz"));
    }
    return seeds;
}

std::string make_model_seed(const std::filesystem::path& path) {
    std::string file = read_file(path);
    std::uint64_t length = 0;
    file.copy(reinterpret_cast<char*>(&length), sizeof length);
    return file.erase(0, sizeof length).insert(length, fuzz_separator);
}

// Initializes new weights for the model's architecture.
std::string make_model_seed(Model model, const Shape& input, WeightPrecision precision,
                            const TemporaryDirectory& directory) {
    const auto backend = make_reference_backend();
    Parameters parameters(*backend, 0);
    Graph graph;
    build_ensemble(model, {graph.input("samples", {DType::f32, input})},
                   Layers(graph, parameters, Mode::prediction));
    model.weights = parameters.get_state_dict();
    save_model(directory / "seed", model, precision);
    return make_model_seed(directory / "seed");
}

StringList make_model_seeds(const TemporaryDirectory& directory) {
    const auto fixtures = get_source_path("tests/fixtures/formats/1");
    StringList seeds = {make_model_seed(fixtures / "table.safetensors")};
    Model model = load_model(fixtures / "table.safetensors");
    const Index classes = model.architecture.classes;
    model.architecture.backbone.hidden = {2};
    model.fingerprints.resize(2);
    model.calibration = {1.5, 1};
    for (const ComponentSchema& head : get_head_schemas()) {
        const bool is_odd = seeds.size() % 2 == 1;
        model.architecture.head = apply_defaults({head.name}, get_head_schemas());
        model.member_count = is_odd ? 2 : 1;
        model.decisions.costs.assign(is_odd ? classes : 0, std::vector<double>(classes, 1));
        seeds.push_back(make_model_seed(
            model, {1, model.preprocessing.get_column_transformer().get_feature_count()},
            is_odd ? WeightPrecision::half : WeightPrecision::exact, directory));
    }
    Model images{.architecture = {{.name = "resnet18", .width = 1}, {"softmax"}, classes},
                 .preprocessing = {model.preprocessing.label_encoder},
                 .flips = FlipTta::horizontal};
    images.preprocessing.set_input(ImageTransform{{6, 6}, {8, 8}, {0, 0.25, 1, 1}});
    seeds.push_back(make_model_seed(images, {1, 6, 6, 3}, WeightPrecision::half, directory));
    return seeds;
}

StringList make_config_seeds() {
    StringList seeds;
    for (const auto& entry :
         std::filesystem::recursive_directory_iterator(get_source_path("examples"))) {
        if (entry.path().extension() == ".json") seeds.push_back(read_file(entry.path()));
    }
    // Every key that has a default.
    seeds.push_back(serialize_config(read_config(get_source_path("examples/knee.json"))).dump());
    for (const char* setting :
         {"data.split.test=0.1", "data.classes=[low,high]", "data.size=[20,10]", "loss.power=2",
          "decisions.costs=[[0,1],[5,0]]", "data.group=null", R"(train={"epochs":"3"})"}) {
        seeds.push_back(
            join_fuzz_inputs(R"({"data.path": "a\\b.csv", "loss": "ot"} // a note)", setting));
    }
    return seeds;
}

StringList make_table_seeds() {
    const auto make_seed = [](int flags, const std::string& header, const char* row_format) {
        const auto format_row = [&](int i) {
            const char* colors[] = {"red", "Blue ", "", "\"a,\"\"b\"\"\""};
            return format_dynamic_text(row_format, i % 3 + 1, make_random_feature(i), i, i / 2,
                                       colors[i % 4], i / 2 % 5 < 3 ? "train" : "test");
        };
        return static_cast<char>(flags) + make_csv(header, 24, format_row);
    };
    return {make_seed(0, "grade,x,colour \U0010ffff", "{0},{1},{4}"),
            make_seed(no_header | binned, "", "{0}.25\t{1}e3\t{4}"),
            make_seed(windows_1252, "A title\r\n\r\ngrade;caf\xe9;id\r", "{0};{2},5;P{2}\r"),
            make_seed(0, "\ufeffpatient,grade,when,x,split", "p{3},{0},2020-01-1{0},{1},{5}"),
            make_seed(missing_codes | no_groups, "grade|x|y|sum", "{0}|{1}|-99|1,{2:03}.5"),
            make_seed(0, "name,grade,x", "n{2},{0},{1}") + "Total,48,100\n"};
}

TEST_CASE("each fuzz target accepts its seeds and handles their truncation") {
    const TemporaryDirectory directory;
    const std::map<std::string_view, StringList> seeds = {{"exif", make_exif_seeds()},
                                                          {"npy", make_npy_seeds(directory)},
                                                          {"model", make_model_seeds(directory)},
                                                          {"config", make_config_seeds()},
                                                          {"table", make_table_seeds()}};
    const char* output_directory = std::getenv("RUNG_FUZZ_SEEDS");
    for (const FuzzTarget& target : get_fuzz_targets()) {
        int seed_index = 0;
        for (const std::string& seed : seeds.at(target.name)) {
            const std::string name = format_text("{}/{}", target.name, ++seed_index);
            INFO(name);
            CHECK_NOTHROW(target.parse_input(seed, directory.get_path()));
            CHECK_NOTHROW(
                target.accepts_input(seed.substr(0, seed.size() / 2), directory.get_path()));
            if (output_directory == nullptr) continue;
            const auto path = std::filesystem::path(output_directory) / name;
            std::filesystem::create_directories(path.parent_path());
            write_file(path, seed);
        }
    }
}

}  // namespace
}  // namespace rung::testing
