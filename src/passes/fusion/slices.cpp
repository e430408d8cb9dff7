#include "passes/fusion/slices.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "passes/core/rewriter.h"

namespace gradatim::passes {
namespace {

using ir::OpKind;
using ir::Value;

bool is_made_by(const ir::Graph& graph, Value value, ir::OpClass op_class) {
  const ir::Op* op = graph.producer(value);
  return op != nullptr && info(op->kind).op_class == op_class;
}

// For each value, whether it is computed slice by slice.
std::vector<bool> find_sliced(const ir::Graph& graph) {
  std::vector<bool> sliced(graph.value_count());
  for (Value value = 0; value < graph.value_count(); ++value)
    sliced[value] = is_made_by(graph, value, ir::OpClass::pointwise);
  for (const Value output : graph.outputs()) sliced[output] = false;
  for (const ir::Op& op : std::views::reverse(graph.ops())) {
    if (op.kind == OpKind::slice || (!op.results.empty() && sliced[op.result()])) continue;
    for (const Value operand : op.operands) sliced[operand] = false;
  }
  // An operand that a kernel computes whole would have to be stored in its place.
  const auto is_at_hand = [&](Value operand) {
    const Value source = behind_views(graph, operand);
    return sliced[operand] || !(is_made_by(graph, source, ir::OpClass::pointwise) ||
                                is_made_by(graph, source, ir::OpClass::reduction));
  };
  for (const ir::Op& op : graph.ops()) {
    if (!op.results.empty() && !std::ranges::all_of(op.operands, is_at_hand))
      sliced[op.result()] = false;
  }
  return sliced;
}

// Adds what `slice` would take of an old value. `parts` holds what it has added so far.
Value add_part(Rewriter& out, const ir::Graph& graph, const std::vector<bool>& sliced,
               const ir::Op& slice, Value value, std::map<Value, Value>& parts) {
  if (const auto found = parts.find(value); found != parts.end()) return found->second;
  ir::Op op = sliced[value] ? *graph.producer(value) : slice;
  if (sliced[value]) {
    for (Value& operand : op.operands)
      operand = add_part(out, graph, sliced, slice, operand, parts);
  } else {
    op.operands = {out[value]};
  }
  return parts[value] = out.graph().add(std::move(op)).result();
}

}  // namespace

ir::Graph slice_operands(const ir::Graph& graph) {
  const std::vector<bool> sliced = find_sliced(graph);
  Rewriter out(graph);
  for (const ir::Op& op : graph.ops()) {
    if (op.kind != OpKind::slice) {
      out.keep(op);
      continue;
    }
    std::map<Value, Value> parts;
    out.bind(op.result(), add_part(out, graph, sliced, op, op.operands[0], parts));
  }
  return out.finish();
}

}  // namespace gradatim::passes
