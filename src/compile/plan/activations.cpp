#include "compile/plan/activations.h"

#include <algorithm>
#include <set>

#include "passes/core/rewriter.h"
#include "passes/memory/recompute.h"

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
  for (const ir::Op& op : graph.ops()) {
    if (op.kind == OpKind::scan)
      list(op.body->graph, steps * op.attributes.integer("length"), found);
  }
  const std::vector<Value> saved = passes::values_passed_on(graph, Phase::forward);
  // A scan writes its ys into the concat that also gives the carries.
  std::set<Value> in_concats;
  for (const Value value : saved) {
    if (graph.producer(value)->kind != OpKind::concat) continue;
    for (const Value part : graph.producer(value)->operands) {
      if (graph.producer(part) != nullptr && graph.producer(part)->kind == OpKind::scan)
        in_concats.insert(part);
    }
  }
  for (const Value value : saved) {
    if (!in_concats.contains(value)) found.saved.push_back(activation_of(graph, value, steps));
  }
  for (const Value value : passes::values_passed_on(graph, Phase::recompute))
    found.recomputed.push_back(activation_of(graph, value, steps));
}

}  // namespace

Activations list_activations(const ir::Graph& graph) {
  Activations found;
  list(graph, 1, found);
  return found;
}

}  // namespace gradatim::detail
