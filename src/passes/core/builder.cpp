#include "passes/core/builder.h"

#include <algorithm>
#include <ranges>

namespace gradatim::passes {

using ir::OpKind;
using ir::Value;

Value Builder::add(OpKind kind, ir::Values operands, ir::Attributes attributes) {
  return graph_.add({kind, std::move(operands), std::move(attributes), origin_}).result();
}

Value Builder::zeros(const ir::Type& type) {
  return add(OpKind::constant, {},
             {{"dtype", type.dtype}, {"shape", type.shape}, {"value", ir::zero_of(type.dtype)}});
}

Value Builder::reshape(Value x, const Shape& shape) {
  return graph_.type(x).shape == shape ? x : add(OpKind::reshape, {x}, {{"shape", shape}});
}

Value Builder::slice(Value x, std::int64_t start, std::int64_t size, int axis) {
  if (size == graph_.type(x).shape[axis]) return x;
  return add(OpKind::slice, {x}, {{"axis", axis}, {"size", size}, {"start", start}, {"step", 1}});
}

Value Builder::pad(Value x, std::int64_t extent) {
  ir::Type missing = type(x);
  missing.shape.back() = extent - missing.shape.back();
  if (missing.shape.back() == 0) return x;
  return add(OpKind::concat, {x, zeros(missing)}, {{"axis", missing.rank() - 1}});
}

Value Builder::concat(Value front, Value back) {
  return add(OpKind::concat, {front, back}, {{"axis", 0}});
}

Value Builder::sum_away(Value x) {
  const Shape shape = ir::unstacked(type(x)).shape;
  return reshape(add(OpKind::reduce_sum, {x}, {{"axes", ir::Integers{0}}}), shape);
}

Value Builder::repeat(Value x, std::int64_t count) {
  const ir::Type one = type(x);
  const Value row = reshape(x, stacked(one, 1).shape);
  return count == 1 ? row : add(OpKind::broadcast, {row}, {{"shape", stacked(one, count).shape}});
}

std::vector<bool> needed_for(const ir::Graph& graph, std::span<const Value> outputs,
                             std::span<const Value> known) {
  std::vector<bool> is_known(graph.value_count());
  for (const Value value : known) is_known[value] = true;
  std::vector<bool> needed(graph.value_count());
  for (const Value value : outputs) needed[value] = true;
  for (const ir::Op& op : std::views::reverse(graph.ops())) {
    const auto is_wanted = [&](Value result) { return needed[result] && !is_known[result]; };
    if (std::ranges::none_of(op.results, is_wanted)) continue;
    for (const Value operand : op.operands) needed[operand] = true;
  }
  return needed;
}

ir::Graph extract(const ir::Graph& graph, std::span<const Value> inputs,
                  std::span<const Value> outputs) {
  const std::vector<bool> needed = needed_for(graph, outputs, inputs);
  ir::Graph part;
  std::vector<Value> map(graph.value_count(), ir::kNoValue);
  for (const Value input : inputs) map[input] = part.add_input(graph, input);
  for (const ir::Op& op : graph.ops()) {
    const auto is_missing = [&](Value result) {
      return needed[result] && map[result] == ir::kNoValue;
    };
    if (std::ranges::none_of(op.results, is_missing)) continue;
    const ir::Op& added = part.add(with_operands_mapped(op, map), graph);
    for (std::size_t i = 0; i < op.results.size(); ++i) {
      if (is_missing(op.results[i])) map[op.results[i]] = added.results[i];
    }
  }
  part.set_outputs(mapped({outputs.begin(), outputs.end()}, map));
  return part;
}

std::vector<Value> splice(ir::Graph& out, const ir::Graph& from, std::span<const Value> inputs) {
  std::vector<Value> map(from.value_count());
  for (std::size_t i = 0; i < inputs.size(); ++i) map[from.inputs()[i]] = inputs[i];
  for (const ir::Op& op : from.ops()) {
    const ir::Op& added = out.add(with_operands_mapped(op, map), from);
    for (std::size_t i = 0; i < op.results.size(); ++i) map[op.results[i]] = added.results[i];
  }
  return mapped(from.outputs(), map);
}

ir::Op with_operands_mapped(ir::Op op, std::span<const Value> map) {
  for (Value& operand : op.operands) operand = map[operand];
  op.no_grad = false;
  return op;
}

}  // namespace gradatim::passes
