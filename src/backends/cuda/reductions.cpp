// Which reductions take two stages.
#include <algorithm>

#include "backends/cuda/codegen/tiling.h"
#include "backends/cuda/legalize.h"
#include "lowering/reduction_chunks.h"

namespace gradatim::cuda {
namespace {

using lowering::Command;
using lowering::LoopNest;

// About half of what a large card holds at once.
constexpr std::int64_t kEnoughThreads = 128 << 10;
// A thread should take at least so many steps, or the partial results cost as much as the operands.
constexpr std::int64_t kLeastSteps = 32;

// The length of a row's chunks, or nothing if the nest is best left whole.
std::optional<std::int64_t> chunk_length(const LoopNest& nest, const lowering::CommandList& list) {
  const Tiling tiling = choose_tiling(nest, list);
  const std::int64_t chunks = std::min(kEnoughThreads / (tiling.groups() * tiling.threads_per_row),
                                       tiling.steps() / kLeastSteps);
  if (chunks < 4) return std::nullopt;
  // Chunks start on whole vectors. A divisor leaves no remainder, which would need a launch.
  constexpr std::int64_t kGrain = 8;
  const std::int64_t wanted = round_up(ceil_div(tiling.along.extent, chunks), kGrain);
  for (std::int64_t length = wanted; length < 2 * wanted; length += kGrain) {
    if (tiling.along.extent % length == 0) return length;
  }
  return wanted;
}

}  // namespace

void legalize_loop_nest(const Legalizer& legalizer, Command command) {
  const auto length_for = [&](const LoopNest& nest) {
    return legalizer.is_on_chip ? std::nullopt : chunk_length(nest, legalizer.out.list());
  };
  // The second stage reads along the chunks.
  add_in_chunks(legalizer.out, std::move(command),
                {.length_for = length_for, .keeps_rows_together = true});
}

}  // namespace gradatim::cuda
