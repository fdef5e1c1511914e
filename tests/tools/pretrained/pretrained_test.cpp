#include "tools/pretrained/pretrained.h"

#include <future>

#include "engine/core/files.h"
#include "tests/models/graph_fixture.h"
#include "tests/tools/pretrained/mock_hub.h"

using namespace rung;
using namespace rung::testing;

namespace {

const BackboneConfig narrow{.name = "resnet18", .width = 2};
const std::string timm_config =
    R"({"pretrained_cfg": {"mean": [0.1, 0.2, 0.3], "std": [1, 2, 4]}})";
const std::string url_prefix = "/owner/net/resolve/main/";

StateDict initialize_network(const BackboneConfig& backbone, std::uint64_t seed,
                             const PretrainedWeights* pretrained = nullptr) {
    const auto backend = make_reference_backend();
    Parameters parameters(*backend, seed);
    if (pretrained != nullptr) pretrained->initialize_parameters(parameters);
    Graph graph;
    head_parameters({backbone, {"normal"}, 3}, graph.input("images", {DType::f32, {1, 32, 32, 3}}),
                    Layers(graph, parameters, Mode::prediction));
    return parameters.get_state_dict();
}

Normalization load_normalization(const std::string& source) {
    return load_pretrained_weights(source, narrow).normalization;
}

struct HubFixture : MockHub {
    TemporaryDirectory directory;
    StateDict tensors = initialize_network(narrow, 1);

    std::string save_weights(const std::string& name = "weights.safetensors") {
        tensors["fc.weight"] = Tensor(DType::f32, {1000, 16});
        write_safetensors(directory / name, {tensors});
        return directory / name;
    }

    static void check_load_error(const std::string& source, const char* expected_text,
                                 const BackboneConfig& backbone = narrow) {
        const auto load_weights = [&] {
            const PretrainedWeights pretrained = load_pretrained_weights(source, backbone);
            initialize_network(backbone, 2, &pretrained);
        };
        check_user_error(load_weights, expected_text);
    }
};

}  // namespace

TEST_CASE_FIXTURE(HubFixture, "the backbone is loaded from the file, but the head is not") {
    const PretrainedWeights pretrained = load_pretrained_weights(save_weights(), narrow);
    const StateDict initial = initialize_network(narrow, 2);
    for (const auto& entry : initialize_network(narrow, 2, &pretrained)) {
        const StateDict& origin = entry.first.starts_with("head.") ? initial : tensors;
        CHECK(to_doubles(entry.second) == to_doubles(origin.at(entry.first)));
    }
}

TEST_CASE_FIXTURE(HubFixture, "the normalization is loaded with the weights") {
    directory.write_file("config.json", timm_config);
    CHECK(load_normalization(save_weights("another.safetensors")).mean[0] == 0.485);
    CHECK(load_normalization(save_weights("model.safetensors")).standard_deviation[2] == 4);
    directory.write_file("config.json", R"({"pretrained_cfg": {"std": [0, 0, 0]}})");
    check_load_error(directory.get_path(), "config.json: expected JSON");

    Model model{.architecture = {narrow, {"normal"}, 3}, .weights = tensors};
    model.preprocessing.label_encoder.classes = {"0", "1", "2"};
    model.preprocessing.set_input(ImageTransform{});
    model.normalization.mean[1] = 0.25;
    save_model(directory / "model.safetensors", model);
    CHECK(load_normalization(directory.get_path()).mean[1] == 0.25);

    // If it were read as a third-party file, it would get the wrong normalization.
    std::string corrupt = read_file(directory / "model.safetensors");
    corrupt[corrupt.find("rung_format_version")] ^= 1;
    check_load_error(directory.write_file("corrupt.safetensors", corrupt), "checksum");
}

TEST_CASE_FIXTURE(HubFixture, "weights that do not match the backbone are an error") {
    check_load_error(save_weights(), "set model.backbone=resnet18",
                     {.name = "resnet50", .width = 2});
    check_load_error(save_weights(), "conv1.weight", {.name = "resnet18", .width = 3});
    check_load_error(save_weights(), "has no parameters", {"linear"});
    check_load_error(directory / "absent.safetensors", "absent.safetensors");
    check_load_error(directory.write_file("resnet18.pth", "PK"), "save_file");
    tensors.erase("layer3.1.bn2.running_var");
    check_load_error(save_weights(), "missing 'layer3.1.bn2.running_var'");
    tensors = initialize_network({.name = "resnet34", .width = 2}, 1);
    check_load_error(save_weights(), "set model.backbone=resnet34");
}

TEST_CASE_FIXTURE(HubFixture, "a tensor of unsupported rank or dtype is an error only if used") {
    tensors["unused"] = Tensor(DType::f32, {1, 1, 1, 1, 1});
    CHECK(!load_pretrained_weights(save_weights(), narrow).tensors.contains("unused"));
    std::string file = read_file(save_weights());
    file[file.find("F32", file.find("conv1.weight"))] = 'U';
    check_load_error(directory.write_file("u32.safetensors", file), "unsupported type U32");
}

TEST_CASE_FIXTURE(HubFixture, "offline mode and invalid repository names send no request") {
    for (const char* source : {"hf:resnet18", "hf:../net", "hf:a/b/c", "hf:a/", "hf:a/b?c",
                               "hf:a-/b", "hf:a/b..c", "hf:a/b.git"})
        check_load_error(source, "must be hf:OWNER/NAME");
    setenv("HF_HUB_OFFLINE", "1", 1);
    check_load_error("hf:owner/net", "offline mode is enabled");

    home.write_file("hub/models--owner--net/refs/main", "c0ffee");
    home.write_file("hub/models--owner--net/snapshots/c0ffee/config.json", timm_config);
    home.write_file("hub/models--owner--net/snapshots/c0ffee/model.safetensors",
                    read_file(save_weights()));
    CHECK(load_normalization("hf:owner/net").mean[0] == 0.1);
    std::filesystem::rename(home / "hub", home / "moved");
    setenv("HUGGINGFACE_HUB_CACHE", (home / "moved").c_str(), 1);
    CHECK(load_normalization("hf:owner/net").mean[0] == 0.1);
    CHECK(request_count == 0);
}

#ifdef RUNG_CURL
TEST_CASE_FIXTURE(HubFixture, "a download follows redirects and is cached") {
    set_response(url_prefix + "config.json", timm_config);
    set_response(url_prefix + "model.safetensors", "", 302, "Location: /storage\r\n");
    set_response("/storage", read_file(save_weights()));
    int callback_count = 0;
    for (int attempt = 0; attempt < 2; ++attempt) {
        const PretrainedWeights pretrained = load_pretrained_weights(
            "hf:owner/net", narrow, [&](const std::string&) { ++callback_count; });
        CHECK(to_doubles(pretrained.tensors.at("conv1.weight")) ==
              to_doubles(tensors["conv1.weight"]));
        CHECK(pretrained.normalization.mean[2] == 0.3);
    }
    CHECK(request_count == 3);
    CHECK(callback_count == 1);
}

TEST_CASE_FIXTURE(HubFixture, "concurrent threads download a repository once") {
    set_response(url_prefix + "model.safetensors", read_file(save_weights()));
    const auto fetch_weights = [] { return fetch_hub_weights("owner/net", {}); };
    auto other = std::async(std::launch::async, fetch_weights);
    CHECK(fetch_weights() == other.get());
    CHECK(request_count == 2);
}

TEST_CASE_FIXTURE(HubFixture, "a failed download leaves no files in the cache") {
    const std::string weights = read_file(save_weights());
    const auto check_download_error = [&](const char* expected_text) {
        check_load_error("hf:owner/net", expected_text);
        for (const auto& entry : std::filesystem::recursive_directory_iterator(home.get_path()))
            CHECK(entry.path() == home / "rung");
    };
    check_download_error("status 404 for model.safetensors");
    set_response(url_prefix + "model.safetensors", weights, 200, "", 100);
    check_download_error("cannot download");
    set_response(url_prefix + "model.safetensors", weights.substr(0, weights.size() - 100));
    check_download_error("corrupt");
    set_response(url_prefix + "model.safetensors", "<html>Sign in to this network</html>");
    check_download_error("corrupt");

    set_response(url_prefix + "model.safetensors", weights);
    set_response(url_prefix + "config.json", "", 401);
    check_download_error("missing, private or gated");
    set_response(url_prefix + "config.json", "", 503);
    check_download_error("status 503 for config.json");
    set_response(url_prefix + "config.json", "<html>");
    check_download_error("corrupt");
    set_response(url_prefix + "config.json", "", 404);
    CHECK(load_normalization("hf:owner/net").mean[0] == 0.485);
}
#endif
