#include "passes/inline.h"

#include <algorithm>

#include "passes/cse.h"

namespace gradatim::passes {
namespace {

using ir::Value;

std::vector<Value> mapped(std::vector<Value> values, const std::vector<Value>& map) {
  for (Value& value : values) value = map[value];
  return values;
}

// Adds the ops of `region` to `out`, and returns its outputs. It recurses as deep as calls nest.
std::vector<Value> append(ir::Graph& out, const ir::Graph& region, const std::vector<Value>& inputs,
                          const ir::Origin& call) {
  std::vector<Value> map(region.value_count());
  for (std::size_t i = 0; i < inputs.size(); ++i) map[region.inputs()[i]] = inputs[i];
  for (const ir::Op& op : region.ops()) {
    const ir::Origin origin = call == ir::Origin{} ? op.origin : within(call, op.origin);
    std::vector<Value> operands = mapped(op.operands, map);
    const std::vector<Value> results =
        op.kind == ir::OpKind::call
            ? append(out, op.body->graph, operands, origin)
            : out.add({op.kind, std::move(operands), op.attributes, origin, op.body}).results;
    for (std::size_t i = 0; i < results.size(); ++i) map[op.results[i]] = results[i];
  }
  return mapped(region.outputs(), map);
}

}  // namespace

ir::Graph inline_calls(const ir::Graph& graph) {
  if (std::ranges::count(graph.ops(), ir::OpKind::call, &ir::Op::kind) == 0) return graph;
  ir::Graph out;
  for (const Value input : graph.inputs()) out.add_input(graph.type(input));
  out.set_outputs(append(out, graph, std::vector(out.inputs()), {}));
  return merge_common_ops(out);
}

}  // namespace gradatim::passes
