// Downloads weights from the Hugging Face Hub into the user's cache.
//
// As in Hugging Face's tools, HF_HOME sets the cache directory, HF_ENDPOINT sets a mirror, and
// HF_HUB_OFFLINE=1 disables downloads. Files cached by those tools are reused.
#ifdef RUNG_CURL
#include <curl/curl.h>
#endif
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <mutex>

#include "data/schema/text.h"
#include "engine/core/atomic_file_writer.h"
#include "engine/core/error.h"
#include "engine/core/files.h"
#include "tools/pretrained/pretrained.h"

namespace rung {
namespace {

namespace fs = std::filesystem;

std::string get_env(const char* name, const std::string& default_value = "") {
    const char* value = std::getenv(name);
    return value != nullptr && *value != '\0' ? value : default_value;
}

fs::path expand_home_directory(const std::string& path) {
    return path.starts_with("~/") ? get_env("HOME", ".") + path.substr(1) : path;
}

fs::path get_hub_home() {
    return expand_home_directory(
        get_env("HF_HOME", get_env("XDG_CACHE_HOME", "~/.cache") + "/huggingface"));
}

// The cache directory of Hugging Face's tools. HUGGINGFACE_HUB_CACHE is the deprecated variable.
fs::path get_hub_cache() {
    return expand_home_directory(
        get_env("HF_HUB_CACHE", get_env("HUGGINGFACE_HUB_CACHE", get_hub_home() / "hub")));
}

bool is_offline() {
    const std::string value =
        normalize_name(get_env("HF_HUB_OFFLINE", get_env("TRANSFORMERS_OFFLINE")));
    return value == "1" || value == "true" || value == "yes" || value == "on";
}

// The Hub's rule for owners and names. It also prevents path traversal in the cache and the URL.
bool is_valid_name(std::string_view part) {
    const auto is_allowed = [](unsigned char c) {
        return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.';
    };
    const auto is_separator = [](char c) { return c == '-' || c == '.'; };
    return !part.empty() && part.size() <= 96 && std::ranges::all_of(part, is_allowed) &&
           !is_separator(part.front()) && !is_separator(part.back()) && !part.contains("--") &&
           !part.contains("..");
}

// As in models--timm--resnet18.a1_in1k.
std::string get_cache_directory_name(const std::string& repository) {
    const std::size_t slash = repository.find('/');
    const std::string owner = repository.substr(0, slash);
    const std::string name = slash == repository.npos ? "" : repository.substr(slash + 1);
    if (!is_valid_name(owner) || !is_valid_name(name) || name.ends_with(".git")) {
        throw make_config_error("model.weights must be hf:OWNER/NAME, got {}",
                                quote_text("hf:" + repository))
            .with_hint("An example is hf:timm/resnet18.a1_in1k.");
    }
    return format_text("models--{}--{}", owner, name);
}

// Empty unless the Hub cache has both files; Hugging Face's tools download files individually.
fs::path find_shared_snapshot(const std::string& name) {
    const fs::path directory = get_hub_cache() / name;
    std::error_code ignored;
    if (!fs::is_regular_file(directory / "refs/main", ignored)) return {};
    const fs::path snapshot =
        directory / "snapshots" / trim_whitespace(read_file(directory / "refs/main"));
    const bool is_complete = fs::exists(snapshot / model_file_name, ignored) &&
                             fs::exists(snapshot / hub_config_name, ignored);
    return is_complete ? snapshot : fs::path();
}

std::string get_repository_url(const std::string& repository) {
    std::string endpoint = get_env("HF_ENDPOINT", "https://huggingface.co");
    while (endpoint.ends_with('/')) endpoint.pop_back();
    return format_text("{}/{}/resolve/main/", endpoint, repository);
}

#ifdef RUNG_CURL
// Ten times the size of a ResNet-101. Limits the memory that a wrong repository name can consume.
constexpr std::size_t max_response_bytes = std::size_t{1800} << 20;
constexpr long timeout_seconds = 60;

std::size_t append_response_bytes(char* bytes, std::size_t /*item_size*/, std::size_t count,
                                  void* destination) {
    std::string& body = *static_cast<std::string*>(destination);
    if (body.size() + count > max_response_bytes) return 0;
    // An exception must not propagate through libcurl, which is C.
    try {
        body.append(bytes, count);
    } catch (const std::bad_alloc&) {
        return 0;
    }
    return count;
}

struct HttpResponse {
    long status = 0;
    std::string body;
};

// Follows redirects. A failed or incomplete transfer is an argument error that gives the reason.
HttpResponse fetch_url(const std::string& url) {
    const std::unique_ptr<CURL, void (*)(CURL*)> handle(curl_easy_init(), curl_easy_cleanup);
    CURL* curl = handle.get();
    if (curl == nullptr) throw make_io_error("curl_easy_init failed");
    HttpResponse response;
    curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "rung");
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);  // required in multithreaded programs
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(curl, CURLOPT_MAXREDIRS, 10L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, timeout_seconds);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, 5 * timeout_seconds);
    curl_easy_setopt(curl, CURLOPT_MAXFILESIZE_LARGE, static_cast<curl_off_t>(max_response_bytes));
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, append_response_bytes);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &response.body);
    const CURLcode code = curl_easy_perform(curl);
    if (code != CURLE_OK) throw make_argument_error("{}", curl_easy_strerror(code));
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &response.status);
    return response;
}

void check_response_status(const HttpResponse& response, const char* file) {
    if (response.status == 200) return;
    // The Hub does not distinguish these cases for unauthenticated clients.
    const bool is_denied = response.status == 401 || response.status == 403;
    throw make_config_error("HTTP status {} for {}{}; expected 200", response.status, file,
                            is_denied ? " (the repository is missing, private or gated)" : "");
}

struct StagingDirectory {
    fs::path path;

    ~StagingDirectory() {
        std::error_code ignored;
        fs::remove_all(path, ignored);
    }
};

// A download is moved into the cache only after it is complete and validated.
void download_repository(const std::string& repository, const fs::path& directory) {
    const std::string base = get_repository_url(repository);
    const HttpResponse config = fetch_url(base + hub_config_name);
    if (config.status != 404) check_response_status(config, hub_config_name);
    const HttpResponse weights = fetch_url(base + model_file_name);
    check_response_status(weights, model_file_name);

    const StagingDirectory staging{
        format_text("{}.{}{}", directory.string(), getpid(), partial_extension)};
    if (std::error_code error; !fs::create_directories(staging.path, error) && error) {
        throw make_argument_error("cannot create the directory: {}", error.message())
            .with_location(staging.path.string());
    }
    if (config.status == 200) write_file(staging.path / hub_config_name, config.body);
    write_file(staging.path / model_file_name, weights.body);
    try {
        read_pretrained_weights(staging.path / model_file_name);
    } catch (const Error& error) {
        if (!error.is_user_error()) throw;
        throw make_model_error("the downloaded {} or {} is corrupt; expected safetensors and JSON",
                               model_file_name, hub_config_name);
    }
    // Renames each file, the weights last, since other processes may commit concurrently.
    fs::create_directories(directory);
    for (const char* file : {hub_config_name, model_file_name})
        if (fs::exists(staging.path / file)) move_file(staging.path / file, directory / file);
    sync_directory(directory);
}
#endif

}  // namespace

fs::path fetch_hub_weights(const std::string& repository,
                           [[maybe_unused]] const DownloadCallback& on_download) {
    // The runs of a comparison may be threads of one process, which share a staging directory.
    static std::mutex download_mutex;
    const std::lock_guard lock(download_mutex);
    const std::string name = get_cache_directory_name(repository);
    const fs::path directory = get_hub_home() / "rung" / name;
    std::error_code ignored;
    if (fs::exists(directory / model_file_name, ignored)) return directory / model_file_name;
    if (const fs::path shared = find_shared_snapshot(name); !shared.empty())
        return shared / model_file_name;
    if (is_offline()) {
        throw make_config_error("hf:{} is not cached in {}, and offline mode is enabled",
                                repository, get_hub_home().string())
            .with_hint("Unset HF_HUB_OFFLINE for one run, or set model.weights to a local file.");
    }
#ifndef RUNG_CURL
    throw make_unsupported_error("cannot download hf:{} in a build without libcurl", repository)
        .with_hint("Save {0}{1} and {0}{2} in one directory, and set model.weights to it.",
                   get_repository_url(repository), model_file_name, hub_config_name);
#else
    if (on_download)
        on_download(format_text("Downloading hf:{} to {}", repository, directory.string()));
    try {
        download_repository(repository, directory);
    } catch (const Error& error) {
        if (!error.is_user_error()) throw;
        throw make_config_error("cannot download hf:{}: {}", repository, error.what())
            .with_hint(
                "Check the name, network and HF_ENDPOINT, or set model.weights to a local file.");
    }
    return directory / model_file_name;
#endif
}

}  // namespace rung
