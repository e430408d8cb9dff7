// Each pass does what the example in its header shows.
#include <filesystem>
#include <fstream>
#include <map>

#include "backends/cpu/passes/channels_last.h"
#include "backends/cpu/passes/rows.h"
#include "backends/cpu/passes/vector_products.h"
#include "backends/cpu/passes/weights.h"
#include "backends/cuda/passes/join_products.h"
#include "backends/cuda/passes/long_loops.h"
#include "backends/cuda/passes/on_chip.h"
#include "backends/cuda/passes/round_products.h"
#include "backends/cuda/passes/saved_weights.h"
#include "passes/composites/accumulate.h"
#include "passes/composites/long_products.h"
#include "passes/composites/precision.h"
#include "passes/expect_rewrite.h"
#include "passes/fusion/duplicate.h"
#include "passes/fusion/fuse.h"
#include "passes/fusion/reductions.h"
#include "passes/fusion/slices.h"
#include "passes/layers/outline_layers.h"
#include "passes/layers/outline_updates.h"
#include "passes/layers/stamp.h"
#include "passes/memory/barriers.h"
#include "passes/memory/cheap_ops.h"
#include "passes/memory/indices.h"
#include "passes/memory/partition.h"
#include "passes/memory/unpacking.h"
#include "passes/memory/unused_results.h"
#include "passes/memory/updates.h"
#include "passes/pipeline.h"
#include "passes/scan/chunks.h"
#include "passes/scan/invariants.h"
#include "passes/scan/lookups.h"
#include "passes/scan/products.h"
#include "passes/sharding/exchanges.h"
#include "passes/simplify/cse.h"
#include "passes/simplify/half_products.h"
#include "passes/simplify/inline.h"
#include "passes/simplify/lift_constants.h"
#include "passes/simplify/marks.h"
#include "passes/simplify/nan_checks.h"
#include "passes/simplify/pieces.h"
#include "passes/simplify/rounding.h"
#include "passes/simplify/simplify.h"

namespace gradatim::passes {
namespace {

// The indented blocks of a header's comments that hold a graph.
std::vector<std::string> graphs_in(const std::filesystem::path& header) {
  std::vector<std::string> graphs;
  std::ifstream file(header);
  bool is_in_graph = false;
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with("//   graph(")) {
      graphs.emplace_back();
      is_in_graph = true;
    }
    is_in_graph &= line.starts_with("//   ");
    if (is_in_graph) graphs.back() += line.substr(2) + "\n";
  }
  return graphs;
}

// By header, in the order of its examples.
std::map<std::string, std::vector<Pass>> passes_with_examples() {
  using G = const ir::Graph&;
  const std::vector<ir::InputSharding> batch_and_state = {{.is_sharded = true},
                                                          {.is_state = true, .is_sharded = true}};
  return {
      {"backends/cpu/passes/channels_last.h", {cpu::lay_out_channels_last}},
      {"backends/cpu/passes/rows.h", {[](G g) { return cpu::split_rows(g, 2); }}},
      {"backends/cpu/passes/vector_products.h", {cpu::reduce_vector_products}},
      {"backends/cpu/passes/weights.h", {cpu::orient_weights}},
      {"backends/cuda/passes/join_products.h", {cuda::join_products}},
      {"backends/cuda/passes/long_loops.h", {cuda::chunk_long_loops}},
      {"backends/cuda/passes/on_chip.h", {cuda::split_into_blocks}},
      {"backends/cuda/passes/round_products.h", {cuda::round_products}},
      {"backends/cuda/passes/saved_weights.h", {cuda::save_converted_weights}},
      {"passes/composites/accumulate.h", {accumulate_products}},
      {"passes/composites/composites.h", {[](G g) { return expand_composites(g, {}, 1); }}},
      {"passes/composites/long_products.h", {split_long_products}},
      {"passes/composites/precision.h", {round_activations, round_operands}},
      {"passes/fusion/duplicate.h", {duplicate_cheap_ops}},
      {"passes/fusion/fuse.h", {[](G g) { return fuse(g, {}); }}},
      {"passes/fusion/reductions.h", {split_reductions}},
      {"passes/fusion/slices.h", {slice_operands}},
      {"passes/layers/outline_layers.h", {[](G g) { return outline_layers(g, 2, 1); }}},
      {"passes/layers/outline_updates.h", {outline_updates}},
      {"passes/layers/stamp.h", {[](G g) { return stamp_layers(g, std::identity()); }}},
      {"passes/memory/barriers.h", {guard_recomputation}},
      {"passes/memory/cheap_ops.h", {repeat_cheap_ops}},
      {"passes/memory/indices.h", {mark_checked_indices}},
      {"passes/memory/partition.h", {[](G g) { return partition(g, 1, 1).forward; }}},
      {"passes/memory/recompute.h", {[](G g) { return recompute(g, Saved(g.value_count())); }}},
      {"passes/memory/unpacking.h", {unpack_at_each_product}},
      {"passes/memory/unused_results.h",
       {[](G g) { return drop_cotangents(g, {false, false, false, true}).graph; }}},
      {"passes/memory/updates.h", {run_updates_early}},
      {"passes/scan/chunks.h", {nest_long_scans}},
      {"passes/scan/invariants.h", {hoist_invariants}},
      {"passes/scan/lookups.h", {move_lookups}},
      {"passes/scan/products.h", {[](G g) { return move_products(g, 1024); }}},
      {"passes/scan/split_scans.h", {[](G g) { return split_scans(g); }, share_carries}},
      {"passes/sharding/exchanges.h",
       {[](G g) { return place_scatters(g, 0); }, [](G g) { return place_gathers(g, 0, false); }}},
      {"passes/sharding/shard.h", {[=](G g) { return shard(g, 2, batch_and_state); }}},
      {"passes/simplify/cse.h", {merge_common_ops}},
      {"passes/simplify/dead_code.h", {remove_dead_code}},
      {"passes/simplify/half_products.h", {fold_widened_operands}},
      {"passes/simplify/inline.h", {inline_calls}},
      {"passes/simplify/lift_constants.h",
       {[](G g) { return lift_constants(g, [](const ir::Op&) { return true; }); }}},
      {"passes/simplify/marks.h", {remove_marks}},
      {"passes/simplify/nan_checks.h", {add_nan_checks}},
      {"passes/simplify/pieces.h", {[](G g) { return join_pieces(g, 2); }}},
      {"passes/simplify/rounding.h", {round_at_source}},
      {"passes/simplify/simplify.h", {simplify}},
  };
}

TEST(HeaderExamples, ShowWhatThePassesDo) {
  for (const auto& [header, passes] : passes_with_examples()) {
    SCOPED_TRACE(header);
    const std::vector<std::string> graphs =
        graphs_in(std::filesystem::path(GRADATIM_SOURCES) / header);
    ASSERT_EQ(graphs.size(), 2 * passes.size());
    for (std::size_t i = 0; i < passes.size(); ++i)
      expect_rewrite(passes[i], graphs[2 * i], graphs[2 * i + 1]);
  }
}

}  // namespace
}  // namespace gradatim::passes
