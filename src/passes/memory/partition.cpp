#include "passes/memory/partition.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "passes/core/builder.h"
#include "passes/core/rewriter.h"
#include "passes/memory/split.h"
#include "passes/simplify/dead_code.h"

namespace gradatim::passes {
namespace {

using ir::Value;

// For each value, whether it depends on a cotangent.
std::vector<bool> waiting_for(const ir::Graph& graph, std::span<const Value> cotangents) {
  std::vector<bool> waits(graph.value_count());
  for (const Value value : cotangents) waits[value] = true;
  for (const ir::Op& op : graph.ops()) {
    const bool op_waits =
        std::ranges::any_of(op.operands, [&](Value value) { return waits[value]; });
    for (const Value result : op.results) waits[result] = op_waits;
  }
  return waits;
}

// The values that depend on no cotangent, but that the backward graph reads or returns.
std::vector<Value> needed_by(const ir::Graph& graph, const std::vector<bool>& waits,
                             std::span<const Value> gradients) {
  std::vector<Value> needed(gradients.begin(), gradients.end());
  for (const ir::Op& op : graph.ops()) {
    if (!op.results.empty() && waits[op.result()])
      needed.insert(needed.end(), op.operands.begin(), op.operands.end());
  }
  std::erase_if(needed, [&](Value value) { return waits[value]; });
  return needed;
}

// Unlike `extract`, it keeps the checks.
ir::Graph forward_graph(const ir::Graph& joint, const std::vector<bool>& waits,
                        std::span<const Value> arguments, const std::vector<Value>& outputs) {
  ir::Graph out;
  std::vector<Value> map(joint.value_count(), ir::kNoValue);
  for (const Value argument : arguments) map[argument] = out.add_input(joint.type(argument));
  for (ir::Op op : joint.ops()) {
    if (std::ranges::any_of(op.operands, [&](Value value) { return waits[value]; })) continue;
    const std::vector<Value> old = op.results;
    op.operands = mapped(op.operands, map);
    const ir::Op& added = out.add(std::move(op));
    for (std::size_t i = 0; i < old.size(); ++i) map[old[i]] = added.results[i];
  }
  out.set_outputs(mapped(outputs, map));
  return remove_dead_code(out);
}

struct RowsWithin {
  Value whole;
  std::int64_t start;
};

// The saved values that are parts of a saved concat, as `share_carries` makes them.
std::map<Value, RowsWithin> held_twice(const ir::Graph& joint, const std::vector<Value>& saved) {
  std::map<Value, RowsWithin> parts;
  // From the last, so that no whole is itself a part.
  for (const Value whole : saved | std::views::reverse) {
    const ir::Op* op = joint.producer(whole);
    if (op == nullptr || op->kind != ir::OpKind::concat || op->attributes.integer("axis") != 0 ||
        parts.contains(whole)) {
      continue;
    }
    std::int64_t start = 0;
    for (const Value part : op->operands) {
      if (joint.producer(part) != nullptr && std::ranges::binary_search(saved, part)) {
        parts.emplace(part, RowsWithin{whole, start});
      }
      start += joint.type(part).shape[0];
    }
  }
  return parts;
}

// From those of `inputs` that are not among `parts`.
ir::Graph backward_graph(const ir::Graph& joint, const std::vector<Value>& inputs,
                         const std::map<Value, RowsWithin>& parts,
                         std::span<const Value> gradients) {
  ir::Graph out;
  std::vector<Value> map(joint.value_count(), ir::kNoValue);
  for (const Value input : inputs) {
    if (!parts.contains(input)) map[input] = out.add_input(joint.type(input));
  }
  for (const auto& [part, rows] : parts) {
    map[part] = Builder(out, joint.producer(part)->origin)
                    .slice(map[rows.whole], rows.start, joint.type(part).shape[0]);
  }
  out.set_outputs(splice(out, extract(joint, inputs, gradients), mapped(inputs, map)));
  return out;
}

// A transient argument has to be copied, and so a slice of it may be saved in its place.
std::vector<Price> prices_with(const ir::Graph& joint, const std::vector<bool>& is_transient) {
  std::vector<Price> prices = usual_prices(joint);
  for (Value value = 0; value < joint.value_count(); ++value) {
    const ir::Op* op = joint.producer(value);
    if ((op == nullptr || op->kind == ir::OpKind::slice) &&
        is_transient[behind_views(joint, value)])
      prices[value].bytes = joint.type(value).bytes();
  }
  return prices;
}

}  // namespace

Partition partition(const ir::Graph& joint, std::size_t arguments, std::size_t results,
                    const std::vector<std::size_t>& transient) {
  const std::span given = std::span(joint.inputs()).first(arguments);
  const std::span cotangents = std::span(joint.inputs()).subspan(arguments);
  const std::span gradients = std::span(joint.outputs()).subspan(results);
  const std::vector<bool> waits = waiting_for(joint, cotangents);
  std::vector<bool> is_transient(joint.value_count());
  for (const std::size_t position : transient) is_transient[given[position]] = true;
  const auto is_kept = [&](Value value) {
    return joint.producer(value) == nullptr && !is_transient[value];
  };

  Partition result;
  std::vector<Value> outputs(joint.outputs().begin(), joint.outputs().begin() + results);
  std::vector<Value> inputs =
      split(joint, needed_by(joint, waits, gradients), prices_with(joint, is_transient));
  const std::map<Value, RowsWithin> parts = held_twice(joint, inputs);
  std::ranges::stable_partition(inputs, is_kept);
  for (const Value value : inputs) {
    if (!is_kept(value)) {
      if (!parts.contains(value)) outputs.push_back(value);
    } else {
      result.kept.push_back(std::ranges::find(given, value) - given.begin());
    }
  }
  inputs.insert(inputs.end(), cotangents.begin(), cotangents.end());
  result.forward = forward_graph(joint, waits, given, outputs);
  result.backward = backward_graph(joint, inputs, parts, gradients);
  return result;
}

}  // namespace gradatim::passes
