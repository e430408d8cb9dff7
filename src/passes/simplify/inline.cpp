#include "passes/simplify/inline.h"

#include <algorithm>

#include "passes/core/rewriter.h"
#include "passes/simplify/cse.h"

namespace gradatim::passes {
namespace {

using ir::OpKind;
using ir::Value;

bool is_inlined(const ir::Op& op) {
  return (op.kind == OpKind::call && !is_sealed(op)) || op.kind == OpKind::checkpoint;
}

// The op whose body is being inlined.
struct Caller {
  ir::Origin origin;
  // Whether it is, or is inside, the gradient of a checkpoint.
  bool recomputes = false;
};

// But for those of nested calls.
std::size_t count_inlined_ops(const ir::Graph& graph) {
  std::size_t count = 0;
  for (const ir::Op& op : graph.ops()) count += is_inlined(op) ? op.body->graph.ops().size() : 1;
  return count;
}

ir::Graph inlined(const ir::Graph& graph, const Caller& caller);

// Adds the ops of `region` to `out`, and returns its outputs. It recurses as deep as calls nest.
std::vector<Value> append(ir::Graph& out, const ir::Graph& region, std::span<const Value> inputs,
                          const Caller& caller) {
  std::vector<Value> map(region.value_count());
  for (std::size_t i = 0; i < inputs.size(); ++i) map[region.inputs()[i]] = inputs[i];
  ir::Locator locator(caller.origin);
  for (const ir::Op& op : region.ops()) {
    ir::Origin origin = locator.locate(op.origin);
    if (caller.recomputes && origin.phase == Phase::forward) origin.phase = Phase::recompute;
    const Caller inner{origin, caller.recomputes || origin.phase == Phase::recompute};
    ir::Values results;
    if (is_inlined(op)) {
      results = append(out, op.body->graph, mapped(op.operands, map), inner);
    } else {
      ir::Op copy = with_operands_mapped(op, map);
      copy.origin = origin;
      if (is_loop(op.kind)) copy.body = make_body(inlined(op.body->graph, inner));
      results = out.add(std::move(copy), region).results;
    }
    for (std::size_t i = 0; i < results.size(); ++i) map[op.results[i]] = results[i];
  }
  return mapped(region.outputs(), map);
}

ir::Graph inlined(const ir::Graph& graph, const Caller& caller) {
  ir::Graph out;
  const std::size_t ops = count_inlined_ops(graph);
  out.reserve(ops, ops + graph.value_count());
  for (const Value input : graph.inputs()) out.add_input(graph, input);
  out.set_outputs(append(out, graph, std::vector(out.inputs()), caller));
  return merge_common_ops(out);
}

}  // namespace

bool is_sealed(const ir::Op& op) {
  return op.kind == OpKind::call && op.attributes.find(kSealed) != nullptr;
}

ir::Graph inline_calls(const ir::Graph& graph) {
  const bool has_work = has_loops(graph) || std::ranges::any_of(graph.ops(), is_inlined);
  return has_work ? inlined(graph, {}) : graph;
}

}  // namespace gradatim::passes
