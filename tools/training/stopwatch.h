// Measures wall-clock time for progress reports and benchmarks. No result depends on it.
#pragma once

#include <chrono>

namespace rung {

class Stopwatch {
public:
    double get_elapsed_seconds() const {
        return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
    }

private:
    std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace rung
