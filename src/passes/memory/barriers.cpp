#include "passes/memory/barriers.h"

#include <algorithm>
#include <set>

#include "passes/core/rewriter.h"

namespace gradatim::passes {
namespace {

using ir::OpKind;
using ir::Value;

bool is_recomputed(const ir::Op& op) {
  return op.origin.phase == Phase::recompute && !is_effect(op.kind);
}

// What the run reads from the forward pass or the inputs, other than through a barrier.
std::set<Value> exposed_by(const ir::Graph& graph, std::span<const ir::Op> run) {
  std::set<Value> exposed;
  for (const ir::Op& op : run) {
    for (const Value operand : op.operands) {
      const ir::Op* source = graph.producer(operand);
      if (source == nullptr ||
          (source->origin.phase == Phase::forward && source->kind != OpKind::constant)) {
        exposed.insert(operand);
      }
    }
  }
  return exposed;
}

void guard(const ir::Graph& graph, std::span<const ir::Op> run, Value latest, Rewriter& out) {
  std::vector<std::pair<Value, Value>> unguarded;
  ir::Op barrier{.kind = OpKind::optimization_barrier, .origin = run.front().origin};
  for (const Value value : exposed_by(graph, run)) {
    unguarded.emplace_back(value, barrier.operands.emplace_back(out[value]));
  }
  if (!unguarded.empty()) {
    if (latest != ir::kNoValue) barrier.operands.push_back(out[latest]);
    const ir::Values& results = out.graph().add(std::move(barrier)).results;
    for (std::size_t i = 0; i < unguarded.size(); ++i) out.bind(unguarded[i].first, results[i]);
    // Later ops read this result too, as XLA may drop an operand whose result is unused.
    if (latest != ir::kNoValue) out.bind(latest, results.back());
  }
  for (const ir::Op& op : run) out.keep(op);
  for (const auto& [value, before] : unguarded) out.bind(value, before);
}

}  // namespace

ir::Graph guard_recomputation(const ir::Graph& graph) {
  Rewriter out(graph);
  // The latest result that the backward pass has computed.
  Value latest = ir::kNoValue;
  const std::vector<ir::Op>& ops = graph.ops();
  for (auto op = ops.begin(); op != ops.end();) {
    if (is_recomputed(*op)) {
      const auto end = std::find_if_not(op, ops.end(), is_recomputed);
      guard(graph, {op, end}, latest, out);
      op = end;
      continue;
    }
    if (op->origin.phase == Phase::backward && !op->operands.empty() && !op->results.empty())
      latest = op->result();
    out.keep(*op++);
  }
  return out.finish();
}

}  // namespace gradatim::passes
