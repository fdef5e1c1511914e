// Storage for decoded images. Above a memory budget it is a memory-mapped temporary file, so a
// dataset that is larger than memory still trains.
#pragma once

#include "engine/core/tensor.h"

namespace rung {

// A `budget_mb` of 0 means half of the memory limit.
bool fits_memory_budget(Index byte_count, Index budget_mb);

// The result is filled with zeros.
Tensor allocate_image_cache(const TensorType& type, Index budget_mb);

}  // namespace rung
