// The options of the CPU backend, and queries for what this build and this CPU support.
#pragma once

#include <vector>

namespace rung {

// From narrowest to widest. The baseline is SSE2 on x86-64 and NEON on ARM.
enum class InstructionSet { baseline, avx2, avx512 };

// `automatic` selects by ISA alone, without timing.
enum class GemmProvider { automatic, openblas, builtin };

struct CpuOptions {
    int threads = 0;  // 0 for every core that the process may use
    GemmProvider gemm_provider = GemmProvider::automatic;
    // The widest ISA to use. The environment variable RUNG_INSTRUCTION_SET may lower it further.
    InstructionSet instruction_set = InstructionSet::avx512;
};

// The ISAs that both this build and this CPU support, narrowest first.
std::vector<InstructionSet> get_supported_instruction_sets();
const char* to_string(InstructionSet set);
bool has_openblas();

}  // namespace rung
