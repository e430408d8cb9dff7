#include "passes/memory/unpacking.h"

#include <algorithm>
#include <map>

#include "passes/composites/accumulate.h"
#include "passes/core/rewriter.h"

namespace gradatim::passes {
namespace {

using ir::Op;
using ir::OpKind;
using ir::Value;

bool starts_unpacking(const ir::Graph& graph, const Op& op) {
  return op.kind == OpKind::broadcast && graph.type(op.result()).dtype == DType::u8 &&
         graph.type(op.result()).numel() <= 8 * graph.type(op.operands[0]).numel();
}

// For each value, whether it is a step of unpacking.
std::vector<bool> find_unpacked(const ir::Graph& graph) {
  std::vector<bool> found(graph.value_count());
  const auto is_found = [&](Value value) -> bool { return found[value]; };
  const auto is_small = [&](Value value) {
    const Op* op = graph.producer(value);
    // In a loop's body, a broadcast has been hoisted and is an input.
    return op == nullptr || op->kind == OpKind::constant || op->kind == OpKind::broadcast;
  };
  for (const Op& op : graph.ops()) {
    const ir::OpClass op_class = info(op.kind).op_class;
    if (op_class != ir::OpClass::pointwise && op_class != ir::OpClass::view) continue;
    found[op.result()] =
        starts_unpacking(graph, op) ||
        (std::ranges::any_of(op.operands, is_found) &&
         std::ranges::all_of(op.operands, [&](Value v) { return is_found(v) || is_small(v); }));
  }
  return found;
}

// Adds the ops that lead to `unpacked` once more, and returns the new value.
Value unpack_again(const ir::Graph& graph, const std::vector<bool>& is_unpacked, Value unpacked,
                   Phase phase, Rewriter& out) {
  // From each old value to its copy, in the graph's order.
  std::map<Value, Value> copies;
  for (std::vector<Value> waiting = {unpacked}; !waiting.empty();) {
    const Value value = waiting.back();
    waiting.pop_back();
    if (!is_unpacked[value] || !copies.emplace(value, ir::kNoValue).second) continue;
    const ir::Values& operands = graph.producer(value)->operands;
    waiting.insert(waiting.end(), operands.begin(), operands.end());
  }
  for (auto& [value, copy] : copies) {
    Op op = *graph.producer(value);
    op.origin.phase = phase;
    for (Value& operand : op.operands)
      operand = is_unpacked[operand] ? copies.at(operand) : out[operand];
    copy = out.graph().add(std::move(op)).result();
  }
  return copies.at(unpacked);
}

}  // namespace

ir::Graph unpack_at_each_product(const ir::Graph& graph) {
  const std::vector<bool> is_unpacked = find_unpacked(graph);
  Rewriter out(graph);
  for (const Op& old : graph.ops()) {
    Op op = out.translate(old);
    if (op.kind == OpKind::contract || is_contract_add(op)) {
      const Phase phase = op.origin.phase == Phase::backward ? Phase::recompute : op.origin.phase;
      for (const std::size_t i : {0, 1}) {
        if (is_unpacked[old.operands[i]])
          op.operands[i] = unpack_again(graph, is_unpacked, old.operands[i], phase, out);
      }
    }
    out.replace(old, std::move(op));
  }
  return out.finish();
}

bool has_unpacking(const ir::Graph& graph) {
  return std::ranges::any_of(graph.ops(), [&](const Op& op) {
    return is_loop(op.kind) ? has_unpacking(op.body->graph) : starts_unpacking(graph, op);
  });
}

}  // namespace gradatim::passes
