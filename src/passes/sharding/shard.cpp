#include "passes/sharding/shard.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "passes/core/rewriter.h"
#include "passes/sharding/sharder.h"

namespace gradatim::passes {
namespace {

// A partial gradient is as large as its parameter, so it is scattered as soon as it is computed.
ir::Graph scatter_early(const ir::Graph& graph) {
  const std::vector<ir::Op>& ops = graph.ops();
  std::vector<int> order(ops.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int position) {
    const ir::Op& op = ops[position];
    return op.kind == ir::OpKind::reduce_scatter ? graph.position(op.operands[0]) : position;
  });
  Rewriter out(graph);
  for (const int position : order) out.keep(ops[position]);
  return out.finish();
}

}  // namespace

ir::Graph shard(const ir::Graph& graph, int ranks, const std::vector<ir::InputSharding>& inputs) {
  std::vector<Sharder::Input> given;
  Sharder::Options options;
  bool has_data = false;
  for (const auto& [is_state, is_sharded] : inputs) {
    has_data |= !is_state && graph.type(graph.inputs()[given.size()]).rank() > 0;
    options.scatters_gradients |= is_state && is_sharded;
    given.push_back({!is_sharded ? Layout{}
                     : is_state  ? Layout::flat_sharded()
                                 : Layout::batch_sharded(0),
                     is_state});
  }
  Sharder sharder(graph, ranks, given, options);
  if (has_data && !sharder.has_batch()) {
    fail(
        "sharding: the step has no batch for its {} ranks to split; pass each rank's rows through "
        "Ranks::concat, or give the batch to mark_sharding",
        ranks);
  }
  return scatter_early(std::move(sharder).finish(std::vector<Layout>(graph.outputs().size())));
}

}  // namespace gradatim::passes
