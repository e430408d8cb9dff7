// The count of a card's memory. It follows the host's calls, not the streams, and leaves out
// rounding and fragmentation.
#pragma once

#include "driver/state.h"

namespace gradatim::simulated_gpu {

[[nodiscard]] std::uint64_t free_bytes(const Context& context);

// `pool` is null for memory that comes straight from the card. Taking refuses if the card is full.
void take_memory(Context& context, Pool* pool, std::uint64_t bytes);
void return_memory(Context& context, Pool* pool, std::uint64_t bytes);

// Gives a pool's unused memory back to the card, until it has `keep` bytes in all.
void trim(Pool& pool, std::uint64_t keep);

// What a card does whenever the host waits.
void release_pools_to_their_thresholds();

}  // namespace gradatim::simulated_gpu
