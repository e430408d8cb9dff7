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

// Of one run, with every round of a body that is not one kernel.
struct BytesMoved {
  // By the commands of the update phase that store state.
  std::int64_t updates = 0;
  std::int64_t kernels = 0;
  // By products, attention and convolutions.
  std::int64_t libraries = 0;
};

BytesMoved bytes_moved(const CommandList& list);

}  // namespace gradatim::lowering
