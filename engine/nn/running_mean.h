// The running mean of a set of variables, stored and computed on their backend:
//
//     mean_n = mean_(n-1) - (mean_(n-1) - x_n) / n
//
// This is an SGD step without momentum at learning rate 1 / n, so it uses the optimizer's kernel.
#pragma once

#include <map>
#include <optional>

#include "engine/graph/program.h"

namespace rung {

class RunningMean {
public:
    RunningMean(Backend& backend, const std::map<std::string, Variable>& variables);

    // Adds the current values of the variables to the means.
    void update_means();

    Index get_update_count() const { return count_; }
    // For resuming from saved means.
    void set_count(Index count) { count_ = count; }
    // By variable name.
    const std::map<std::string, Variable>& get_means() const { return means_; }

private:
    std::map<std::string, Variable> means_;
    Index count_ = 0;
    std::optional<Program> program_;
};

}  // namespace rung
