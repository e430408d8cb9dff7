// What reports and profiles say of commands.
#pragma once

#include "lowering/commands.h"

namespace gradatim::lowering {

// The commands in order, with the place of every tensor.
std::string describe(const CommandList& list);

// A command in a body counts once, however many rounds there are.
struct CommandCounts {
  int loop_nests = 0;
  int matmuls = 0;
  int all = 0;
};

CommandCounts count_commands(const CommandList& list);

// The size of all that a command reads, plus that of all that it writes.
std::int64_t bytes_moved(const Command& command);

}  // namespace gradatim::lowering
