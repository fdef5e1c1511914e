// A program's memory plan gives its arena size before any page is touched. So an oversized batch
// fails immediately, instead of the kernel killing the process during a step.
#pragma once

#include "engine/graph/program.h"
#include "engine/nn/parameters.h"

namespace rung {

struct BatchMemoryOptions {
    const char* hint_format;  // how to request a smaller batch, with {0} for its size
    // Memory to reserve for later allocations, in copies of the weights. Use it only for a
    // backend's first program, since an existing arena would be counted twice.
    Index reserved_weight_copies = 0;
};

// Returns compile_program(batch_size), with its arena allocated. Otherwise throws an out_of_memory
// error whose hint has the largest power-of-two batch size that fits.
Program compile_within_memory_limit(const Parameters& parameters, Index batch_size,
                                    const BatchMemoryOptions& options,
                                    const std::function<Program(Index)>& compile_program);

}  // namespace rung
