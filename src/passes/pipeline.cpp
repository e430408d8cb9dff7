#include "passes/pipeline.h"

#include <utility>

#include "base/os.h"
#include "base/stopwatch.h"
#include "ir/verify.h"
#include "passes/composites/full_precision.h"
#include "passes/composites/precision.h"
#include "passes/core/rewriter.h"
#include "passes/fusion/fuse.h"
#include "passes/fusion/reductions.h"
#include "passes/memory/cheap_ops.h"
#include "passes/memory/indices.h"
#include "passes/memory/unpacking.h"
#include "passes/memory/updates.h"
#include "passes/scan/chunks.h"
#include "passes/scan/invariants.h"
#include "passes/sharding/exchanges.h"
#include "passes/simplify/cse.h"
#include "passes/simplify/dead_code.h"
#include "passes/simplify/inline.h"
#include "passes/simplify/marks.h"
#include "passes/simplify/nan_checks.h"
#include "passes/simplify/pieces.h"
#include "passes/simplify/simplify.h"
#include "passes/simplify/softmax_logs.h"

namespace gradatim::passes {
namespace {

// A loss's chunks are tried at this many sizes, each smaller than the last by this factor.
constexpr int kChunkSizes = 3;
constexpr std::int64_t kLogitsRatio = 4;
// Only a loop makes a chain of so many concats.
constexpr int kLongChain = 8;

// The time of the pass is reported under this name.
Pass named(std::string_view name, Pass pass) {
  return [name, pass = std::move(pass)](const ir::Graph& graph) {
    const Stage stage(name);
    return pass(graph);
  };
}

// Some passes in a row, under one name.
ir::Graph run_as(std::string_view name, const ir::Graph& graph, const std::vector<Pass>& passes) {
  if (passes.empty()) return graph;
  const Stage stage(name);
  return run(graph, passes);
}

// The three that tidy up after the others.
Pass simplification() { return named("simplify", in_bodies_too(simplify)); }
Pass cse() { return named("common subexpressions", in_bodies_too(merge_common_ops)); }
Pass dce() { return named("dead code", remove_dead_code); }

ir::Graph unpack_late(const ir::Graph& graph) {
  if (!has_unpacking(graph)) return graph;
  return run_as("unpack weights", graph,
                {in_bodies_too(unpack_at_each_product), in_bodies_too(remove_dead_code)});
}

ir::Graph split_loops(const ir::Graph& simplified, Saving saving) {
  // Hoist first, so that no invariant is saved for each step.
  ir::Graph graph = run_as("split scans", simplified, {in_bodies_too(hoist_invariants), cse()});
  // After simplifying, CSE finds that the backward scan's chunks are those of the forward scan.
  if (saving == Saving::snapshots)
    graph = run_as("split scans", graph, {nest_long_scans, simplify, merge_common_ops});
  return run_as("split scans", graph,
                {
                    [&](const ir::Graph& g) { return split_scans(g, saving); },
                    dce(),
                    in_bodies_too(share_carries),
                });
}

ir::Graph place_exchanges(const ir::Graph& graph, double prefetch) {
  // No exchange outlives a step of a scan, so a body prefetches either everything or nothing.
  const Pass in_steps = [&](const ir::Graph& body) {
    const double all = prefetch > 0 ? 1 : 0;
    return place_gathers(place_scatters(body, all), all, /*again=*/false);
  };
  return run_as("place exchanges", graph,
                {
                    [&](const ir::Graph& g) { return in_bodies(in_steps, g); },
                    [&](const ir::Graph& g) { return place_scatters(g, prefetch); },
                    [&](const ir::Graph& g) { return place_gathers(g, prefetch, /*again=*/true); },
                });
}

}  // namespace

Pass in_bodies_too(Pass pass) {
  return [pass = std::move(pass)](const ir::Graph& graph) { return everywhere(pass, graph); };
}

ir::Graph run(const ir::Graph& input, const std::vector<Pass>& passes) {
  ir::Graph graph = input;
  for (const Pass& pass : passes) {
    const ir::Graph before = std::exchange(graph, pass(graph));
    if (verifies_passes() && !graph.is_copy_of(before)) timed("verify", [&] { ir::verify(graph); });
  }
  return graph;
}

bool verifies_passes() {
  static const bool kVerifies = os::environment("GRADATIM_VERIFY_PASSES").value_or("0") != "0";
  return kVerifies;
}

std::vector<Strategy> strategies_for(const ir::Graph& recorded, const DeviceSpec& device,
                                     int ranks) {
  const ir::Graph graph = inline_calls(recorded);
  const std::int64_t logits = most_logits(graph) / ranks;
  std::vector<Strategy> strategies;
  std::int64_t divisor = 1;
  for (int size = 0; size < kChunkSizes; ++size, divisor *= kLogitsRatio) {
    if (size > 0 && device.max_logits / divisor >= logits) continue;
    strategies.push_back({divisor, Saving::cut});
    if (!has_loops(graph)) continue;
    strategies.push_back({divisor, Saving::carries});
    strategies.push_back({divisor, Saving::snapshots});
  }
  return strategies;
}

ir::Graph optimize(const ir::Graph& recorded, const DeviceSpec& device, bool check_nan,
                   const Strategy& strategy, const Devices& devices, DType precision) {
  DeviceSpec at_first = device;
  at_first.has_kernel = [&](const ir::Graph& g, const ir::Op& op) {
    return is_full_precision(op) || device.has_kernel(g, op);
  };
  // Expand before CSE, so that the forward ops that a composite's gradient repeats are merged with
  // those of the composite.
  const Pass expand = [&](const ir::Graph& g) {
    return expand_composites(g, at_first, device.max_logits / strategy.logits_divisor,
                             devices.ranks);
  };
  timed("verify", [&] { ir::verify(recorded); });
  ir::Graph graph = run_as("inline calls", recorded, {inline_calls});
  graph = run_as("simplify", graph, {in_bodies_too(keep_softmax_logs_finite)});
  if (precision == DType::bf16)
    graph = run_as("round to bf16", graph, {in_bodies_too(round_activations)});
  graph = run_as("device, before expansion", graph, device.before_expansion);
  graph = run_as("expand composites", graph, {in_bodies_too(expand)});
  if (devices.ranks == 1 && !devices.keeps_marks && has_marks(graph))
    graph = run_as("simplify", graph, {remove_marks});
  graph = run_as("join pieces", graph,
                 {in_bodies_too([](const ir::Graph& g) { return join_pieces(g, kLongChain); })});
  // Before simplifying: constant folding would turn log(-1) into a constant.
  if (check_nan) graph = run_as("add NaN checks", graph, {merge_common_ops, add_nan_checks});
  graph = run(graph, {simplification(), cse()});
  // Before sharding, so that weights travel as bf16.
  if (precision == DType::bf16)
    graph = run_as("round to bf16", graph, {in_bodies_too(round_operands), cse()});
  if (has_full_precision(graph)) {
    graph = run_as("expand composites", graph,
                   {dce(), in_bodies_too(expand_full_precision), simplification(), cse()});
  }
  if (devices.ranks > 1) {
    // Drop unused results first: one that mixes rows of the batch would make sharding fail.
    graph = run_as("shard", graph,
                   {remove_dead_results,
                    [&](const ir::Graph& g) { return shard(g, devices.ranks, devices.inputs); },
                    simplification(), cse()});
  }
  if (has_loops(graph)) {
    graph = run_as("device, before scans", graph, device.before_scan_splitting);
    graph = split_loops(graph, strategy.saving);
  }
  graph = run(graph, {dce()});
  graph = run_as("device, before planning", graph, device.before_planning);
  graph = run(graph, {dce()});
  if (precision == DType::bf16)
    graph = run_as("device, before planning", graph, device.before_planning_in_bf16);
  // Before planning, whose model of memory must see that no unpacked weight lives long.
  return unpack_late(graph);
}

ir::Graph schedule(const ir::Graph& optimized, const Saved& saved, double prefetch) {
  ir::Graph graph = run_as("recompute", optimized,
                           {[&](const ir::Graph& g) { return recompute(g, saved); }, dce()});
  if (communicates(graph)) graph = place_exchanges(graph, prefetch);
  // Mark indices last: an earlier pass could remove the op that checks them first.
  return run_as("schedule", graph, {mark_checked_indices, run_updates_early});
}

ir::Graph form_kernels(const ir::Graph& scheduled, const DeviceSpec& device) {
  ir::Graph shaped = has_marks(scheduled) ? remove_marks(scheduled) : scheduled;
  if (device.repeats_cheap_ops) shaped = run_as("recompute", shaped, {repeat_cheap_ops, dce()});
  shaped = run_as("device, before fusion", shaped, device.before_fusion);
  // Shaping a loop merges the common ops of its body again.
  if (has_loops(shaped)) shaped = unpack_late(shaped);
  const Pass fuse_within_limits = [&](const ir::Graph& g) { return fuse(g, device.fusion); };
  shaped =
      run_as("fuse", shaped, {in_bodies_too(split_reductions), in_bodies_too(fuse_within_limits)});
  return run_as("device, after fusion", shaped, device.after_fusion);
}

}  // namespace gradatim::passes
