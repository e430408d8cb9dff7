#include "backends/cuda/passes/saved_weights.h"

#include <algorithm>
#include <map>

#include "passes/composites/accumulate.h"
#include "passes/core/rewriter.h"

namespace gradatim::cuda {
namespace {

using ir::Op;
using ir::OpKind;
using ir::Value;

bool is_converted_input(const ir::Graph& graph, Value value) {
  const Op* op = graph.producer(value);
  return op != nullptr && op->kind == OpKind::convert && op->origin.phase == Phase::forward &&
         graph.type(value).dtype == DType::bf16 && graph.type(value).rank() > 0 &&
         graph.producer(passes::behind_views(graph, op->operands[0])) == nullptr;
}

// For each value, whether a product of the backward pass reads it, and it is no part of a concat.
std::vector<bool> multiplied_again(const ir::Graph& graph) {
  std::vector<bool> found(graph.value_count());
  for (const Op& op : graph.ops()) {
    if (op.origin.phase != Phase::backward) continue;
    if (op.kind != OpKind::contract && !passes::is_contract_add(op)) continue;
    for (const Value operand : op.operands) found[passes::behind_views(graph, operand)] = true;
  }
  for (const Op& op : graph.ops()) {
    if (op.kind != OpKind::concat) continue;
    for (const Value part : op.operands) found[part] = false;
  }
  return found;
}

}  // namespace

ir::Graph save_converted_weights(const ir::Graph& graph) {
  const std::vector<bool> is_multiplied_again = multiplied_again(graph);
  const auto is_weight = [&](Value value) { return is_converted_input(graph, value); };
  // The forward pass's joined weights, by their axis and parts.
  std::map<std::pair<std::int64_t, ir::Values>, Value> joined;
  passes::Rewriter out(graph);
  for (const Op& op : graph.ops()) {
    if (op.kind == OpKind::concat && std::ranges::all_of(op.operands, is_weight)) {
      const std::pair key{op.attributes.integer("axis"), op.operands};
      if (const auto earlier = joined.find(key); earlier != joined.end()) {
        out.bind(op.result(), out[earlier->second]);
        continue;
      }
      if (op.origin.phase == Phase::forward) joined.emplace(key, op.result());
    }
    out.keep(op);
    if (op.kind == OpKind::convert && is_weight(op.result()) && is_multiplied_again[op.result()]) {
      out.bind(op.result(),
               passes::Builder(out.graph(), op.origin)
                   .add(OpKind::concat, {out[op.result()]}, {{"axis", std::int64_t{0}}}));
    }
  }
  return out.finish();
}

}  // namespace gradatim::cuda
