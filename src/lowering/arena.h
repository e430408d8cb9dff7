// Offsets for buffers, such that two that are in use at once never overlap.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace gradatim::lowering {

struct Lifetime {
  std::int64_t bytes = 0;
  // The first and the last command that touch the buffer.
  int first = 0;
  int last = 0;
};

struct Arena {
  std::vector<std::int64_t> offsets;
  std::int64_t bytes = 0;
  // The command during which the most bytes are in use.
  int fullest = 0;
};

// During each command, up to one after the last that uses any.
std::vector<std::int64_t> bytes_in_use(std::span<const Lifetime> buffers);

// Offsets are sums of sizes, and so keep any alignment that all the sizes have.
Arena plan_arena(std::span<const Lifetime> buffers, int most_tries = 12);

}  // namespace gradatim::lowering
