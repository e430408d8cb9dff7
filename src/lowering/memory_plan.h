// Gives each temporary of a command list its place in the arena.
#pragma once

#include <map>

#include "lowering/commands.h"

namespace gradatim::lowering {

// What is in the arena, by the phase that made it.
struct LiveBytes {
  std::map<Phase, std::int64_t> when_fullest;
  std::map<Phase, std::vector<std::int64_t>> by_command;
};

// Sets the buffers' offsets and `arena_bytes`, in bodies too. No command may be added afterwards.
// If commands will overlap, bytes are not reused at once where there are others: see spacing.h.
LiveBytes plan_memory(CommandList& list, bool commands_overlap = false);

}  // namespace gradatim::lowering
