// A mock Hub: an HTTP server on an ephemeral loopback port. HF_ENDPOINT is set to it, and HF_HOME
// to an empty directory.
#pragma once

#include <doctest/doctest.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <map>
#include <mutex>
#include <thread>

#include "engine/core/format.h"
#include "tests/support/support.h"

namespace rung::testing {

class MockHub {
public:
    MockHub() : listener_(socket(AF_INET, SOCK_STREAM, 0)) {
        sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
        socklen_t size = sizeof address;
        auto* generic = reinterpret_cast<sockaddr*>(&address);
        REQUIRE(bind(listener_, generic, size) == 0);
        REQUIRE(listen(listener_, 4) == 0);
        REQUIRE(getsockname(listener_, generic, &size) == 0);
        setenv("HF_ENDPOINT", format_text("http://127.0.0.1:{}/", ntohs(address.sin_port)).c_str(),
               1);
        setenv("HF_HOME", home.get_path().c_str(), 1);
        setenv("no_proxy", "127.0.0.1", 1);
        for (const char* name :
             {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"})
            unsetenv(name);
        set_response("not found", "", 404);
        server_ = std::thread([this] { serve_requests(); });
    }

    ~MockHub() {
        shutdown(listener_, SHUT_RDWR);
        server_.join();
        close(listener_);
    }

    // The connection closes truncated_bytes before the end of the body.
    void set_response(const std::string& path, const std::string& body, int status = 200,
                      const std::string& headers = "", std::size_t truncated_bytes = 0) {
        const std::lock_guard lock(mutex_);
        responses_[path] =
            format_text("HTTP/1.1 {} Mock\r\nConnection: close\r\nContent-Length: {}\r\n{}\r\n{}",
                        status, body.size(), headers, body);
        responses_[path].resize(responses_[path].size() - truncated_bytes);
    }

    TemporaryDirectory home;
    std::atomic<int> request_count = 0;

private:
    void serve_requests() {
        for (int client = 0; (client = accept(listener_, nullptr, nullptr)) >= 0; close(client)) {
            std::string request;
            for (char c = 0; !request.ends_with("\r\n\r\n") && read(client, &c, 1) == 1;)
                request += c;
            ++request_count;
            const std::size_t start = request.find('/');
            const std::string path = request.substr(start, request.find(' ', start) - start);
            const std::lock_guard lock(mutex_);
            const std::string& text = responses_.at(responses_.contains(path) ? path : "not found");
            send(client, text.data(), text.size(), MSG_NOSIGNAL);
        }
    }

    int listener_;
    std::thread server_;
    std::mutex mutex_;
    std::map<std::string, std::string> responses_;
};

}  // namespace rung::testing
