// What the forward pass saves for the backward pass: a minimum cut, weighted in bytes.
#pragma once

#include <optional>
#include <span>

#include "ir/graph.h"

namespace gradatim::passes {

// The backward pass gets a value by saving or by recomputing it. At least one must be allowed.
struct Price {
  // What saving it costs. Nothing if it cannot be saved.
  std::optional<std::int64_t> bytes;
  bool recomputable = false;
};

// One for each value. Inputs are free. Pointwise ops and random numbers can be computed again;
// products, reductions and the rest must be saved. A view keeps all that it views alive, and so is
// never saved in place of that. What was gathered from the ranks is gathered again.
std::vector<Price> usual_prices(const ir::Graph& graph);

// The values to save, in ascending order, from which all of `needed` can be had at the least cost.
// Of several such sets, it is the one that leaves the least to compute again. In
//
//   %p = contract[spec="mk,kn->mn"] %x, %w; %s = sigmoid %p; %y = mul %p, %s
//
// a backward pass that needs %p, %s and %y saves only %p. recompute.h then rewrites the graph.
std::vector<ir::Value> split(const ir::Graph& graph, std::span<const ir::Value> needed,
                             std::span<const Price> prices);

}  // namespace gradatim::passes
