// libFuzzer's entry point. Environment variables select the target and directory; see run.sh.
#include <cctype>
#include <cstdlib>
#include <vector>

#include "engine/core/random.h"
#include "tests/fuzz/targets.h"

namespace {

std::string_view get_environment_variable(const char* name) {
    const char* value = std::getenv(name);
    if (value == nullptr) throw std::runtime_error(std::string(name) + " is not set");
    return value;
}

const rung::testing::FuzzTarget& find_target(std::string_view name) {
    for (const auto& target : rung::testing::get_fuzz_targets()) {
        if (target.name == name) return target;
    }
    throw std::runtime_error("unknown RUNG_FUZZ_TARGET " + std::string(name));
}

// Returns the maximal runs of identifier and number characters.
std::vector<std::string_view> split_tokens(std::string_view text) {
    const auto is_token_character = [&](std::size_t index) {
        return index < text.size() && (std::isalnum(static_cast<unsigned char>(text[index])) != 0 ||
                                       std::string_view("._-").contains(text[index]));
    };
    std::vector<std::string_view> tokens;
    for (std::size_t start = 0, end = 0; start < text.size(); start = ++end) {
        while (is_token_character(end)) ++end;
        if (end > start) tokens.push_back(text.substr(start, end - start));
    }
    return tokens;
}

constexpr std::string_view boundary_values[] = {
    "",     "0",     "1",      "2",          "-1",
    "0.5",  "1000",  "65536",  "2147483648", "4611686018427387904",
    "1e39", "1e308", "-1e308", "5e-324",     "null",
    "true", "[]",    "{}",     "[[1]]",      "1,1"};

}  // namespace

extern "C" std::size_t LLVMFuzzerMutate(char* bytes, std::size_t size, std::size_t capacity);

// Most byte mutations produce invalid JSON. So half of the mutations replace a whole token, by a
// boundary value or another token of the input, to reach the code after the parser.
extern "C" std::size_t LLVMFuzzerCustomMutator(char* bytes, std::size_t size, std::size_t capacity,
                                               unsigned seed) {
    rung::Random random(seed);
    const auto choose_element = [&](const auto& list) {
        return list[random.next_index(std::ssize(list))];
    };
    const std::vector<std::string_view> tokens = split_tokens({bytes, size});
    if (tokens.empty() || random.next_index(2) == 0) return LLVMFuzzerMutate(bytes, size, capacity);
    const std::string_view token = choose_element(tokens);
    std::string mutated(bytes, size);
    mutated.replace(
        token.data() - bytes, token.size(),
        random.next_index(3) == 0 ? choose_element(tokens) : choose_element(boundary_values));
    return mutated.copy(bytes, capacity);
}

extern "C" int LLVMFuzzerTestOneInput(const char* bytes, std::size_t size) {
    static const auto& target = find_target(get_environment_variable("RUNG_FUZZ_TARGET"));
    static const std::filesystem::path directory = get_environment_variable("RUNG_FUZZ_SCRATCH");
    target.accepts_input({bytes, size}, directory);
    return 0;
}
