// Page-locked host memory, which a copy reads or writes only when it runs.
#pragma once

#include "driver/state.h"

namespace gradatim::simulated_gpu {

// The bytes are poisoned.
[[nodiscard]] void* allocate_pinned(int card, std::size_t bytes);
void free_pinned(void* pointer);

// The buffer that holds an address, or null.
[[nodiscard]] std::shared_ptr<PinnedBuffer> find_pinned(std::uintptr_t address);

}  // namespace gradatim::simulated_gpu
