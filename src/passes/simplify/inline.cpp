#include "passes/simplify/inline.h"

#include <algorithm>

#include "passes/core/rewriter.h"
#include "passes/simplify/cse.h"

namespace gradatim::passes {
namespace {

using ir::OpKind;
using ir::Value;

bool is_inlined(OpKind kind) { return kind == OpKind::call || kind == OpKind::checkpoint; }

// The op whose body is being inlined.
struct Caller {
  ir::Origin origin;
  // Whether it is, or is inside, the gradient of a checkpoint.
  bool recomputes = false;
};

ir::Graph inlined(const ir::Graph& graph, const Caller& caller);

// Adds the ops of `region` to `out`, and returns its outputs. It recurses as deep as calls nest.
std::vector<Value> append(ir::Graph& out, const ir::Graph& region, const std::vector<Value>& inputs,
                          const Caller& caller) {
  std::vector<Value> map(region.value_count());
  for (std::size_t i = 0; i < inputs.size(); ++i) map[region.inputs()[i]] = inputs[i];
  for (const ir::Op& op : region.ops()) {
    ir::Origin origin =
        caller.origin == ir::Origin{} ? op.origin : within(caller.origin, op.origin);
    if (caller.recomputes && origin.phase == Phase::forward) origin.phase = Phase::recompute;
    const Caller inner{origin, caller.recomputes || origin.phase == Phase::recompute};
    std::vector<Value> results;
    if (is_inlined(op.kind)) {
      results = append(out, op.body->graph, mapped(op.operands, map), inner);
    } else {
      ir::BodyPtr body = is_loop(op.kind) ? make_body(inlined(op.body->graph, inner)) : op.body;
      results = out.add({op.kind, mapped(op.operands, map), op.attributes, origin, body}).results;
    }
    for (std::size_t i = 0; i < results.size(); ++i) map[op.results[i]] = results[i];
  }
  return mapped(region.outputs(), map);
}

ir::Graph inlined(const ir::Graph& graph, const Caller& caller) {
  ir::Graph out;
  for (const Value input : graph.inputs()) out.add_input(graph.type(input));
  out.set_outputs(append(out, graph, std::vector(out.inputs()), caller));
  return merge_common_ops(out);
}

}  // namespace

ir::Graph inline_calls(const ir::Graph& graph) {
  const bool has_work =
      has_loops(graph) || std::ranges::any_of(graph.ops(), is_inlined, &ir::Op::kind);
  return has_work ? inlined(graph, {}) : graph;
}

}  // namespace gradatim::passes
