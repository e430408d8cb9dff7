#include "passes/memory/split.h"

#include "passes/memory/min_cut.h"

namespace gradatim::passes {
namespace {

using ir::Value;

// The values that `needed` depends on, not looking past those for which `stops` is true.
std::vector<bool> reached(const ir::Graph& graph, std::span<const Value> needed, auto stops) {
  std::vector<bool> met(graph.value_count());
  for (const Value value : needed) met[value] = true;
  for (Value value = graph.value_count() - 1; value >= 0; --value) {
    if (!met[value] || stops(value)) continue;
    for (const Value operand : graph.producer(value)->operands) met[operand] = true;
  }
  return met;
}

}  // namespace

std::vector<Price> usual_prices(const ir::Graph& graph) {
  std::vector<Price> prices(graph.value_count(), Price{.bytes = 0});
  for (const ir::Op& op : graph.ops()) {
    const ir::OpClass op_class = info(op.kind).op_class;
    const bool is_never_saved = op_class == ir::OpClass::view || op.kind == ir::OpKind::stack ||
                                op.kind == ir::OpKind::mark_sharding ||
                                op.kind == ir::OpKind::all_gather;
    for (const Value result : op.results) {
      prices[result] = {
          is_never_saved ? std::nullopt : std::optional(graph.type(result).bytes()),
          is_never_saved || op_class == ir::OpClass::source || op_class == ir::OpClass::pointwise};
    }
  }
  return prices;
}

// Each value is an edge, and to cut that edge is to save the value.
std::vector<Value> split(const ir::Graph& graph, std::span<const Value> needed,
                         std::span<const Price> prices) {
  const auto start = [](Value value) { return 2 * value; };
  const auto end = [](Value value) { return 2 * value + 1; };
  const int source = 2 * graph.value_count();
  const int sink = source + 1;
  constexpr std::int64_t kUnbounded = FlowNetwork::kUnbounded;

  FlowNetwork network(sink + 1);
  const std::vector<bool> relevant =
      reached(graph, needed, [&](Value value) { return !prices[value].recomputable; });
  for (Value value = 0; value < graph.value_count(); ++value) {
    if (!relevant[value]) continue;
    network.add_edge(start(value), end(value), prices[value].bytes.value_or(kUnbounded));
    if (!prices[value].recomputable) {
      network.add_edge(source, start(value), kUnbounded);
      continue;
    }
    for (const Value operand : graph.producer(value)->operands) {
      network.add_edge(end(operand), start(value), kUnbounded);
    }
  }
  for (const Value value : needed) network.add_edge(end(value), sink, kUnbounded);

  const std::vector<bool> backward = std::move(network).sink_side(source, sink);
  const auto is_cut = [&](Value value) { return !backward[start(value)]; };
  const std::vector<bool> used = reached(graph, needed, is_cut);
  std::vector<Value> saved;
  for (Value value = 0; value < graph.value_count(); ++value) {
    if (used[value] && is_cut(value)) saved.push_back(value);
  }
  return saved;
}

}  // namespace gradatim::passes
