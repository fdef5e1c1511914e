// Reads and decodes the next input chunk while the caller processes the current one.
#pragma once

#include <future>

#include "data/dataset/input_reader.h"
#include "engine/core/parallel.h"

namespace rung {

// Calls process_chunk(const InputChunk&) for each chunk, in order.
template <class Callback>
void for_each_chunk(InputReader& reader, Index chunk_rows, const Callback& process_chunk) {
    std::optional<InputChunk> chunk = reader.read_chunk(chunk_rows);
    // Between separate parallel regions, OpenMP's threads would spin on the reader's cores.
    run_parallel_region(reader.get_thread_count(), [&] {
        while (chunk) {
            auto next =
                std::async(std::launch::async, [&] { return reader.read_chunk(chunk_rows); });
            process_chunk(*chunk);
            chunk = next.get();
        }
    });
}

}  // namespace rung
