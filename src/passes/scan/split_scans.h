#pragma once

#include "ir/graph.h"

namespace gradatim::passes {

// What a scan keeps of each step for its gradient, from the fastest to the smallest.
enum class Saving : std::uint8_t {
  // The minimum cut between the two bodies.
  cut,
  // Little but the carries: the backward body repeats the forward one.
  carries,
  // The carries of every k-th step alone.
  snapshots,
};

// A backward scan is recorded with the forward ops in its body. Afterwards the forward scan stacks
// what `split` chooses of the two bodies together, and the backward one computes only the rest. A
// const, one of the xs or a y is never stacked again. With `snapshots`, run `nest_long_scans`
// first.
[[nodiscard]] ir::Graph split_scans(const ir::Graph& graph, Saving saving = Saving::cut);

// Afterwards a scan that stacks a carry both as each step gets it and as each step yields it stacks
// it once: the first is the second, shifted by a step.
[[nodiscard]] ir::Graph share_carries(const ir::Graph& graph);

}  // namespace gradatim::passes
