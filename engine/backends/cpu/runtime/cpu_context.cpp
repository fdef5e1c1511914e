#include "engine/backends/cpu/runtime/cpu_context.h"

#include <cstdlib>

#include "engine/core/error.h"
#include "engine/core/platform.h"

namespace rung {

const char* to_string(InstructionSet set) {
    constexpr const char* names[] = {"baseline", "avx2", "avx512"};
    return names[static_cast<int>(set)];
}

std::vector<InstructionSet> get_supported_instruction_sets() {
    std::vector<InstructionSet> sets = {InstructionSet::baseline};
#ifdef __x86_64__
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return sets;
    sets.push_back(InstructionSet::avx2);
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq")) {
        sets.push_back(InstructionSet::avx512);
    }
#endif
    return sets;
}

namespace cpu {
namespace {

InstructionSet get_environment_isa_limit() {
    using enum InstructionSet;
    const char* variable = std::getenv("RUNG_INSTRUCTION_SET");
    const std::string_view setting = variable != nullptr ? variable : "";
    if (setting.empty()) return avx512;
    for (const InstructionSet set : {baseline, avx2, avx512}) {
        if (setting == to_string(set)) return set;
    }
    throw make_argument_error(
        "environment variable RUNG_INSTRUCTION_SET must be baseline, avx2 or avx512, got {:?}",
        setting)
        .with_hint("Set it to one of these, or unset it.");
}

const SimdKernels& get_simd_kernels([[maybe_unused]] InstructionSet set) {
#ifdef __x86_64__
    if (set == InstructionSet::avx512) return avx512::kernels;
    if (set == InstructionSet::avx2) return avx2::kernels;
#endif
    return baseline::kernels;
}

// The built-in GEMM reads prepacked weights, which OpenBLAS would repack in each small GEMM.
// OpenBLAS is faster only on an x86 CPU without AVX2, where it may still use AVX.
bool is_openblas_preferred() {
#ifdef __x86_64__
    return has_openblas() && get_supported_instruction_sets().back() == InstructionSet::baseline;
#else
    return false;
#endif
}

}  // namespace

Index CpuContext::count_row_chunks(Index rows, Index row_floats) const {
    constexpr Index min_floats = 1 << 14, chunks_per_thread = 8;
    return std::max<Index>(
        1, std::min({rows, rows * row_floats / min_floats, chunks_per_thread * thread_count}));
}

void CpuContext::parallel_for_rows(Index rows, Index row_floats,
                                   FunctionRef<IndexRange> work) const {
    const Index count = count_row_chunks(rows, row_floats);
    parallel_for(count, [&](Index chunk, int) { work(get_subrange(rows, chunk, count)); });
}

CpuContext make_cpu_context(const CpuOptions& options) {
    const InstructionSet set = std::min({options.instruction_set, get_environment_isa_limit(),
                                         get_supported_instruction_sets().back()});
    const SimdKernels& simd = get_simd_kernels(set);
    const bool use_openblas =
        options.gemm_provider == GemmProvider::openblas ||
        (options.gemm_provider == GemmProvider::automatic && is_openblas_preferred());
    return {options.threads > 0 ? options.threads : get_available_core_count(), set, simd,
            use_openblas ? get_openblas_gemm() : simd.gemm};
}

std::string describe_context(const CpuContext& context) {
    return format_text("{}, {} thread{}, {} kernels, GEMM: {}", get_cpu_name(),
                       context.thread_count, context.thread_count == 1 ? "" : "s",
                       to_string(context.instruction_set),
                       context.is_builtin_gemm() ? "built-in" : describe_openblas());
}

}  // namespace cpu
}  // namespace rung
