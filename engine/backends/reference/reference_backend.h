// Every op as single-threaded scalar loops in f64: the specification against which the optimized
// backends are tested.
#pragma once

#include "engine/graph/backend.h"

namespace rung {

std::unique_ptr<Backend> make_reference_backend();

// A host kernel for every op and dtype. Other backends opt in to entries with import_kernels.
KernelRegistry make_reference_registry();

}  // namespace rung
