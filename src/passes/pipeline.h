// The passes, in order. Each keeps a graph's inputs and outputs, in number, order and type, except
// that a rank takes only its shard of a sharded input.
#pragma once

#include "passes/composites/composites.h"
#include "passes/core/rewriter.h"
#include "passes/memory/recompute.h"
#include "passes/scan/split_scans.h"
#include "passes/sharding/shard.h"

namespace gradatim::passes {

// The choices that trade time for memory before the planner decides what to save.
struct Strategy {
  // A loss's chunks are so many times smaller than the device's largest.
  std::int64_t logits_divisor = 1;
  Saving saving = Saving::cut;
};

// The ranks that run the graph.
struct Devices {
  int ranks = 1;
  // With several ranks, one for each input.
  std::vector<ir::InputSharding> inputs;
  // Keeps mark_sharding ops, for another compiler to partition the graph by.
  bool keeps_marks = false;
};

// The strategies that make a difference to a recorded graph. The first is the fastest.
std::vector<Strategy> strategies_for(const ir::Graph& recorded, const DeviceSpec& device,
                                     int ranks = 1);

// A recorded graph, simplified, and with its scans split. The only composites left are those that
// have a tuned kernel, and sums of products. With `check_nan`, it fails at the first op that makes
// a NaN.
[[nodiscard]] ir::Graph optimize(const ir::Graph& recorded, const DeviceSpec& device,
                                 bool check_nan = false, const Strategy& strategy = {},
                                 const Devices& devices = {}, DType precision = DType::f32);

// An optimized graph that saves only `saved`, with its ops in their final order. `prefetch` is as
// in exchanges.h.
[[nodiscard]] ir::Graph schedule(const ir::Graph& optimized, const Saved& saved,
                                 double prefetch = 0);

// Such a graph with its loops shaped for the device, and every pointwise op and reduction inside a
// fusion.
[[nodiscard]] ir::Graph form_kernels(const ir::Graph& scheduled, const DeviceSpec& device);

// Runs the passes in order.
[[nodiscard]] ir::Graph run(const ir::Graph& input, const std::vector<Pass>& passes);

// Whether `run` verifies the graph after each pass: if GRADATIM_VERIFY_PASSES is set, as in tests.
bool verifies_passes();

// The pass, on the bodies of loops and then on the graph itself.
Pass in_bodies_too(Pass pass);

}  // namespace gradatim::passes
