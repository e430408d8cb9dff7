#include "passes/pipeline.h"

#include <initializer_list>

#include "ir/verify.h"
#include "passes/accumulate.h"
#include "passes/chunks.h"
#include "passes/cse.h"
#include "passes/dead_code.h"
#include "passes/exchanges.h"
#include "passes/fuse.h"
#include "passes/indices.h"
#include "passes/inline.h"
#include "passes/invariants.h"
#include "passes/lookups.h"
#include "passes/marks.h"
#include "passes/nan_checks.h"
#include "passes/precision.h"
#include "passes/products.h"
#include "passes/reductions.h"
#include "passes/rewriter.h"
#include "passes/rows.h"
#include "passes/simplify.h"
#include "passes/updates.h"
#include "passes/vector_products.h"
#include "passes/weights.h"
#include "passes/widening.h"

namespace gradatim::passes {
namespace {

// Each step down in the size of a loss's chunks, and the smallest.
constexpr std::int64_t kLogitsRatio = 4;
constexpr std::int64_t kLeastLogits = kMaxLogits / 16;

Pass in_bodies_too(Pass pass) {
  return [pass = std::move(pass)](const ir::Graph& graph) { return everywhere(pass, graph); };
}

ir::Graph run(const ir::Graph& input, std::initializer_list<Pass> passes) {
  ir::Graph graph;
  const ir::Graph* latest = &input;
  for (const Pass& pass : passes) {
    graph = pass(*latest);
    ir::verify(graph);
    latest = &graph;
  }
  return graph;
}

ir::Graph split_loops(const ir::Graph& simplified, Saving saving) {
  // Invariants go first, so that none is stacked.
  ir::Graph graph =
      run(simplified, {in_bodies_too(hoist_invariants), in_bodies_too(merge_common_ops)});
  // Simplifying lets the gradient's chunks be seen to be those of the forward scan.
  if (saving == Saving::snapshots)
    graph = run(graph, {nest_long_scans, simplify, merge_common_ops});
  return run(graph, {
                        [&](const ir::Graph& g) { return split_scans(g, saving); },
                        remove_dead_code,
                        in_bodies_too(share_carries),
                    });
}

ir::Graph place_exchanges(const ir::Graph& graph, double ahead) {
  // A step of a scan is one layer, and no exchange can reach into the next.
  const Pass in_steps = [&](const ir::Graph& body) {
    const double all = ahead > 0 ? 1 : 0;
    return place_gathers(place_scatters(body, all), all, /*again=*/false);
  };
  return run(graph, {
                        [&](const ir::Graph& g) { return in_bodies(in_steps, g); },
                        [&](const ir::Graph& g) { return place_scatters(g, ahead); },
                        [&](const ir::Graph& g) { return place_gathers(g, ahead, /*again=*/true); },
                    });
}

ir::Graph shape_loops(const ir::Graph& scheduled, int threads) {
  return run(scheduled, {
                            in_bodies_too(move_lookups),
                            remove_dead_code,
                            in_bodies_too(orient_weights),
                            // Rows first, so that each thread has chunks of its own.
                            [&](const ir::Graph& g) { return split_rows(g, threads); },
                            in_bodies_too(move_products),
                            remove_dead_code,
                            // Before fusion, which would add all the products up in one kernel and
                            // so keep them all alive.
                            in_bodies_too(accumulate_products),
                            remove_dead_code,
                        });
}

}  // namespace

std::vector<Strategy> strategies_for(const ir::Graph& recorded, int ranks) {
  const ir::Graph graph = inline_calls(recorded);
  const std::int64_t logits = most_logits(graph) / ranks;
  std::vector<Strategy> strategies;
  for (std::int64_t most = kMaxLogits; most >= kLeastLogits; most /= kLogitsRatio) {
    if (most < kMaxLogits && most >= logits) continue;
    strategies.push_back({most, Saving::cut});
    if (!has_loops(graph)) continue;
    strategies.push_back({most, Saving::carries});
    strategies.push_back({most, Saving::snapshots});
  }
  return strategies;
}

ir::Graph optimize(const ir::Graph& recorded, bool check_nan, const Strategy& strategy,
                   const Devices& devices, DType precision) {
  // First, so that the forward ops that a composite's gradient repeats are merged with those of
  // the composite.
  const Pass expand = [&](const ir::Graph& g) {
    return expand_composites(g, strategy.max_logits, devices.ranks);
  };
  ir::Graph graph = run(recorded, {inline_calls});
  if (precision == DType::bf16) graph = run(graph, {in_bodies_too(round_activations)});
  graph = run(graph, {in_bodies_too(expand)});
  if (devices.ranks == 1 && !devices.keeps_marks && has_marks(graph))
    graph = run(graph, {remove_marks});
  // While the ops are still the user's: folding would turn log(-1) into a constant.
  if (check_nan) graph = run(graph, {merge_common_ops, add_nan_checks});
  graph = run(graph, {in_bodies_too(simplify), in_bodies_too(merge_common_ops)});
  // Before sharding, so that weights travel as bf16.
  if (precision == DType::bf16)
    graph = run(graph, {in_bodies_too(round_operands), in_bodies_too(merge_common_ops)});
  if (devices.ranks > 1) {
    // What is dead may mix rows.
    graph = run(graph, {remove_dead_results,
                        [&](const ir::Graph& g) { return shard(g, devices.ranks, devices.inputs); },
                        in_bodies_too(simplify), in_bodies_too(merge_common_ops)});
  }
  if (has_loops(graph)) graph = split_loops(graph, strategy.saving);
  // The planner's model of memory must see that a sum of products has one buffer, and that a
  // widened weight has none.
  return run(graph, {remove_dead_code, reduce_vector_products, accumulate_products,
                     widen_in_products, remove_dead_code});
}

ir::Graph schedule(const ir::Graph& optimized, const Saved& saved, double ahead) {
  ir::Graph graph =
      run(optimized, {[&](const ir::Graph& g) { return recompute(g, saved); }, remove_dead_code});
  if (communicates(graph)) graph = place_exchanges(graph, ahead);
  // Indices only now, since the op that first met some may be gone.
  return run(graph, {mark_checked_indices, run_updates_early});
}

ir::Graph form_kernels(const ir::Graph& scheduled, int threads) {
  if (has_marks(scheduled)) return form_kernels(remove_marks(scheduled), threads);
  const auto kernels_of = [](const ir::Graph& graph) {
    return run(graph, {in_bodies_too(split_reductions), in_bodies_too(fuse)});
  };
  return has_loops(scheduled) ? kernels_of(shape_loops(scheduled, threads)) : kernels_of(scheduled);
}

}  // namespace gradatim::passes
