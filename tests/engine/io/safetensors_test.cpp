#include "engine/io/safetensors.h"

#include <doctest/doctest.h>

#include "engine/backends/reference/reference_backend.h"
#include "engine/core/error.h"
#include "engine/core/files.h"
#include "engine/nn/parameters.h"
#include "tests/support/support.h"

using namespace rung;
using testing::TemporaryDirectory;

namespace {

TensorFile parse_file(const std::string& header, const std::string& data) {
    const std::uint64_t length = header.size();
    const std::string prefix(reinterpret_cast<const char*>(&length), sizeof length);
    return read_safetensors(TemporaryDirectory().write_file("m", prefix + header + data));
}

bool throws_model_error(const auto& function) try {
    function();
    return false;
} catch (const Error& error) {
    return error.get_code() == ErrorCode::invalid_model;
}

}  // namespace

TEST_CASE("safetensors files round-trip, leave no temporary file, and are rejected if truncated") {
    const TemporaryDirectory directory;
    const TensorFile expected{{{"a", Tensor::of<std::uint8_t>({3}, {1, 2, 3})},
                               {"b", Tensor::of<double>({1, 1, 1, 2, 1}, {0.1, -4})},
                               {"c", Tensor::of<float>({}, {2.5F})}},
                              {{"note", "caf\xc3\xa9 \"x\""}}};
    write_safetensors(directory / "m", expected);
    const TensorFile actual = read_safetensors(directory / "m");
    CHECK(actual.metadata == expected.metadata);
    for (const auto& [name, tensor] : expected.tensors) {
        const Tensor& loaded = actual.tensors.at(name);
        REQUIRE(loaded.get_type() == tensor.get_type());
        CHECK(std::memcmp(loaded.data(), tensor.data(), tensor.get_byte_count()) == 0);
    }
    CHECK(std::distance(std::filesystem::directory_iterator(directory.get_path()), {}) == 1);

    const std::string bytes = read_file(directory / "m");
    for (std::size_t size = 0; size < bytes.size(); size += 7) {
        const auto path = directory.write_file("truncated", bytes.substr(0, size));
        CHECK(throws_model_error([&] { read_safetensors(path); }));
    }
}

TEST_CASE("read_safetensors converts F16, lists unsupported tensors, and validates shapes") {
    const TensorFile file =
        parse_file(R"({"n":{"dtype":"I64","shape":[],"data_offsets":[0,8]},)"
                   R"("r":{"dtype":"U8","shape":[1,1,1,1,1,1],"data_offsets":[12,13]},)"
                   R"("h":{"dtype":"F16","shape":[2],"data_offsets":[8,12]}})",
                   std::string("12345678\x00\xc1\x01\x00r", 13));
    REQUIRE(file.tensors.size() == 1);
    CHECK(std::ranges::equal(file.tensors.at("h").values<float>(), std::vector{-2.5F, 0x1p-24F}));
    CHECK(file.unsupported_tensors.at("n") == "I64[]");
    CHECK(file.unsupported_tensors.at("r") == "U8[1, 1, 1, 1, 1, 1]");
    for (const std::string shape :
         {"[2]", "[-1]", "[4294967296,4294967296]", "\"1\"", "1", "[1.5]", "[1e300]"}) {
        const auto header = R"({"x":{"dtype":"F32","data_offsets":[0,4],"shape":)" + shape + "}}";
        CHECK(throws_model_error([&] { parse_file(header, "1234"); }));
    }
}

TEST_CASE("safetensors entries must have unique names and cover the data section exactly") {
    const auto parse_with_entry = [&](const std::string& name, const std::string& fields) {
        const std::string first = R"("a":{"dtype":"U8","shape":[2],"data_offsets":[0,2]})";
        const std::string second = '"' + name + R"(":{"dtype":"U8",)" + fields + "}";
        return parse_file(R"({"__metadata__":null,)" + first + "," + second + "}", "1234");
    };
    CHECK(parse_with_entry("b", R"("shape":[2],"data_offsets":[2,4])").tensors.size() == 2);
    CHECK(
        throws_model_error([&] { parse_with_entry("a", R"("shape":[4],"data_offsets":[0,4])"); }));
    for (const char* fields :
         {R"("shape":[3],"data_offsets":[1,4])", R"("shape":[1],"data_offsets":[3,4])",
          R"("shape":[1],"data_offsets":[2,3])", R"("shape":[2],"data_offsets":[2,4,6])"}) {
        CHECK(throws_model_error([&] { parse_with_entry("b", fields); }));
    }
}

TEST_CASE("WeightPrecision::half rounds to nearest even, and skips vectors and large values") {
    const TemporaryDirectory directory;
    // The last value is within 2^-38 of a tie between subnormals, so it is rounded as a tie.
    const std::vector<float> input = {1 + 0x1p-11F, 1 + 0x3p-11F, -65504,       0x1p-24F,
                                      0x1p-26F,     0.1F,         0x1.0004p-25F};
    const std::vector<float> expected = {1, 1 + 0x1p-9F, -65504, 0x1p-24F, 0, 0x1.998p-4F, 0};
    const Tensor large = Tensor::of<float>({1, 2}, {0.1F, 70000});
    const StateDict tensors = {{"matrix", Tensor::of({7, 1}, input)},
                               {"vector", Tensor::of({7}, input)},
                               {"large", large}};
    write_safetensors(directory / "file", {tensors}, WeightPrecision::half);
    const StateDict actual = read_safetensors(directory / "file").tensors;
    CHECK(std::ranges::equal(actual.at("matrix").values<float>(), expected));
    CHECK(std::ranges::equal(actual.at("vector").values<float>(), input));
    CHECK(std::ranges::equal(actual.at("large").values<float>(), large.values<float>()));
}

TEST_CASE("a StateDict stores filters as OIHW, and must contain every loaded parameter") {
    const auto backend = make_reference_backend();
    const Tensor stored = Tensor::of<float>({1, 3, 1, 2}, {1, 2, 10, 20, 100, 200});
    Parameters parameters(*backend, 0);
    parameters.set_initial_state({{"w", stored}, {"v", stored}}, "file",
                                 [](const std::string& name) { return name != "head.b"; });
    const Tensor weight =
        parameters.get_or_create_variable("w", {1, 1, 2, 3}, {}, TensorLayout::ohwi).read_tensor();
    CHECK(std::ranges::equal(weight.values<float>(), std::vector<float>{1, 10, 100, 2, 20, 200}));
    const Tensor saved = parameters.get_state_dict().at("w");
    CHECK(std::ranges::equal(saved.values<float>(), stored.values<float>()));
    const Variable bias =
        parameters.get_or_create_variable("head.b", {1}, Initializer::make_constant(4));
    CHECK(bias.read_tensor().elements()[0] == 4);
    CHECK(throws_model_error([&] { parameters.get_or_create_variable("missing", {1}, {}); }));
    CHECK(throws_model_error(
        [&] { parameters.get_or_create_variable("v", {1, 2, 1, 3}, {}, TensorLayout::ohwi); }));
}
