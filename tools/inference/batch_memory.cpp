#include "tools/inference/batch_memory.h"

#include "engine/core/error.h"

namespace rung {

static bool try_allocation(const std::function<void()>& allocate_memory) {
    try {
        allocate_memory();
        return true;
    } catch (const std::bad_alloc&) {
        return false;
    } catch (const Error& error) {
        if (error.get_code() != ErrorCode::out_of_memory) throw;
        return false;
    }
}

Program compile_within_memory_limit(const Parameters& parameters, Index batch_size,
                                    const BatchMemoryOptions& options,
                                    const std::function<Program(Index)>& compile_program) {
    Backend& backend = parameters.get_backend();
    // Parameters are created during compilation, so call this afterwards.
    const auto get_reserved_bytes = [&] {
        Index bytes = 0;
        for (const auto& entry : parameters.get_variables())
            bytes += entry.second.get_type().get_byte_count();
        return options.reserved_weight_copies * bytes;
    };
    std::optional<Program> program;
    const auto allocate_program = [&] {
        program = compile_program(batch_size);
        const Index extra_bytes = get_reserved_bytes();
        if (extra_bytes > 0) backend.allocate_buffer(program->get_arena_bytes() + extra_bytes);
        backend.reserve_arena(program->get_arena_bytes());
    };
    if (try_allocation(allocate_program)) return std::move(*program);
    const Error error = make_memory_error(
        "batch size {} does not fit in memory{}", batch_size,
        program ? format_text(" (the arena alone is {} MB)", program->get_arena_bytes() >> 20)
                : "");
    program.reset();

    // An untouched allocation is free, and is the only memory query that every backend supports.
    Index candidate = 1;
    const auto allocate_candidate = [&] {
        constexpr Index safety_margin = Index{256} << 20;  // so that the suggested size is reliable
        const Program trial = compile_program(candidate);
        const Index margin = std::max(get_reserved_bytes(), candidate > 1 ? safety_margin : 0);
        backend.allocate_buffer(trial.get_arena_bytes() + margin);
    };
    while (candidate < batch_size && try_allocation(allocate_candidate)) candidate *= 2;
    if (candidate == 1) {
        throw error.with_hint(
            "No smaller batch fits. Allow more memory, or use smaller images or a smaller "
            "network.");
    }
    throw error.with_hint("A batch of {} would fit: {}.", candidate / 2,
                          format_dynamic_text(options.hint_format, candidate / 2));
}

}  // namespace rung
