#include "compile/plan/activations.h"

#include <algorithm>
#include <set>

#include "passes/core/rewriter.h"

namespace gradatim::detail {
namespace {

using ir::OpKind;
using ir::Value;

std::string name_of(const ir::Op& op) {
  return op.kind == OpKind::composite ? op.attributes.text("name")
                                      : std::string(info(op.kind).name);
}

// A scan's ys are named after the op of its body that makes them.
Activation activation_of(const ir::Graph& graph, Value value, std::int64_t steps) {
  const ir::Op* op = graph.producer(value);
  std::string name = name_of(*op);
  if (op->kind == OpKind::scan) {
    const ir::Graph& body = op->body->graph;
    const Value yielded = body.outputs()[value - op->results.front()];
    const ir::Op* maker = body.producer(passes::behind_views(body, yielded));
    name += maker != nullptr ? " of " + name_of(*maker) : " of carry";
    if (maker != nullptr) op = maker;
  }
  return {name, std::string(op->origin.scope), std::string(op->origin.file), op->origin.line,
          graph.type(value).bytes() * steps};
}

void list(const ir::Graph& graph, std::int64_t steps, Activations& found) {
  std::set<Value> saved;
  std::set<Value> recomputed;
  for (const ir::Op& op : graph.ops()) {
    if (op.kind == OpKind::scan)
      list(op.body->graph, steps * op.attributes.integer("length"), found);
    if (op.origin.phase == Phase::forward) continue;
    for (const Value operand : op.operands) {
      const Value source = passes::behind_views(graph, operand);
      const ir::Op* maker = graph.producer(source);
      if (maker == nullptr || maker->kind == OpKind::constant || is_alias(maker->kind)) continue;
      if (maker->origin.phase == Phase::forward) saved.insert(source);
      if (maker->origin.phase == Phase::recompute && op.origin.phase != Phase::recompute)
        recomputed.insert(source);
    }
  }
  // A scan writes its ys into the concat that also gives the carries.
  for (const Value value : std::set(saved)) {
    if (graph.producer(value)->kind != OpKind::concat) continue;
    for (const Value part : graph.producer(value)->operands) {
      if (graph.producer(part) != nullptr && graph.producer(part)->kind == OpKind::scan)
        saved.erase(part);
    }
  }
  for (const Value value : saved) found.saved.push_back(activation_of(graph, value, steps));
  for (const Value value : recomputed)
    found.recomputed.push_back(activation_of(graph, value, steps));
}

}  // namespace

Activations list_activations(const ir::Graph& graph) {
  Activations found;
  list(graph, 1, found);
  return found;
}

}  // namespace gradatim::detail
