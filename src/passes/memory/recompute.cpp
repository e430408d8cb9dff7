#include "passes/memory/recompute.h"

#include <algorithm>

#include "base/dtype.h"
#include "passes/core/rewriter.h"
#include "passes/memory/split.h"

namespace gradatim::passes {
namespace {

using ir::Value;

// The intermediate values of a chain of recomputed ops are all alive at once, so its length is
// capped.
constexpr int kLongestChain = 64;

bool is_forward(const ir::Graph& graph, Value value) {
  const ir::Op* op = graph.producer(value);
  return op != nullptr && op->origin.phase == Phase::forward;
}

// Forces a value to be saved every kLongestChain ops. Returns whether any chain was that long.
bool break_long_chains(const ir::Graph& graph, std::span<const Value> needed,
                       std::span<const Value> saved, std::vector<Price>& prices) {
  const std::vector<bool> is_repeated = needed_for(graph, needed, saved);
  std::vector<int> lengths(graph.value_count());
  bool found = false;
  for (const ir::Op& op : graph.ops()) {
    if (op.results.size() != 1) continue;
    const Value value = op.result();
    if (!is_repeated[value] || std::ranges::binary_search(saved, value)) continue;
    for (const Value operand : op.operands)
      lengths[value] = std::max(lengths[value], lengths[operand]);
    if (!prices[value].bytes || ++lengths[value] < kLongestChain) continue;
    prices[value].recomputable = false;
    lengths[value] = 0;
    found = true;
  }
  return found;
}

// Forces a sum to be saved in place of its two bf16 or f16 terms, which is no larger. Otherwise a
// residual stream would be rebuilt from all its terms at once. False if there is no such sum.
bool break_running_sums(const ir::Graph& graph, std::span<const Value> needed,
                        std::span<const Value> saved, std::vector<Price>& prices) {
  const std::vector<bool> is_repeated = needed_for(graph, needed, saved);
  // For a repeated value: the latest of the saved terms that it comes from.
  std::vector<Value> terms(graph.value_count(), ir::kNoValue);
  bool found = false;
  for (const ir::Op& op : graph.ops()) {
    if (op.results.size() != 1) continue;
    const Value value = op.result();
    if (std::ranges::binary_search(saved, value)) {
      if (is_half(graph.type(value).dtype)) terms[value] = value;
    } else if (is_repeated[value]) {
      for (const Value operand : op.operands) terms[value] = std::max(terms[value], terms[operand]);
      if (op.kind != ir::OpKind::add) continue;
      const Value earlier = std::min(terms[op.operands[0]], terms[op.operands[1]]);
      if (earlier == ir::kNoValue || earlier == terms[value]) continue;
      prices[value].recomputable = false;
      found = true;
    }
  }
  return found;
}

}  // namespace

Saved choose_saved(const ir::Graph& graph) {
  std::vector<Price> prices = usual_prices(graph);
  std::vector<Value> needed;
  for (const ir::Op& op : graph.ops()) {
    // What is stored or returned is in memory to the end anyway.
    if (op.kind == ir::OpKind::store) prices[op.operands[1]].bytes = 0;
    if (op.origin.phase == Phase::forward) continue;
    for (const Value result : op.results) prices[result] = {.bytes = graph.type(result).bytes()};
    std::ranges::copy_if(op.operands, std::back_inserter(needed),
                         [&](Value v) { return is_forward(graph, v); });
  }
  for (const Value output : graph.outputs()) prices[output].bytes = 0;

  std::vector<Value> cut = split(graph, needed, prices);
  if (break_running_sums(graph, needed, cut, prices)) cut = split(graph, needed, prices);
  if (break_long_chains(graph, needed, cut, prices)) cut = split(graph, needed, prices);
  Saved saved(graph.value_count());
  for (const Value value : cut) saved[behind_views(graph, value)] = true;
  return saved;
}

Repeats::Repeats(const ir::Graph& graph)
    : graph_(graph), sources_(graph.value_count(), ir::kNoValue) {
  for (const ir::Op& op : graph.ops()) {
    if (op.origin.phase != Phase::forward || op.kind == ir::OpKind::constant) continue;
    const bool is_view = info(op.kind).op_class == ir::OpClass::view;
    for (const Value result : op.results)
      sources_[result] = is_view ? sources_[op.operands[0]] : result;
  }
}

void Repeats::start(const Saved& saved) {
  saved_ = &saved;
  is_repeated_.assign(graph_.ops().size(), false);
}

const std::vector<int>& Repeats::before(const ir::Op& op) {
  found_.clear();
  if (op.origin.phase == Phase::forward) return found_;
  const auto add_sources = [&](const ir::Op& reader) {
    for (const Value operand : reader.operands) {
      if (!is_lost(operand) || is_repeated_[graph_.position(operand)]) continue;
      is_repeated_[found_.emplace_back(graph_.position(operand))] = true;
    }
  };
  add_sources(op);
  for (std::size_t next = 0; next < found_.size();) add_sources(graph_.ops()[found_[next++]]);
  std::ranges::sort(found_);
  return found_;
}

ir::Graph recompute(const ir::Graph& graph, const Saved& saved) {
  Rewriter out(graph);
  Repeats repeats(graph);
  repeats.start(saved);
  std::vector<Value> again(graph.value_count(), ir::kNoValue);
  const auto reading_repeats = [&](ir::Op op) {
    for (Value& operand : op.operands)
      operand = repeats.is_lost(operand) ? again[operand] : out[operand];
    return op;
  };
  for (const ir::Op& op : graph.ops()) {
    for (const int position : repeats.before(op)) {
      const ir::Op& first = graph.ops()[position];
      ir::Op second = reading_repeats(first);
      second.origin.phase = Phase::recompute;
      const ir::Op& added = out.graph().add(std::move(second));
      for (std::size_t i = 0; i < first.results.size(); ++i)
        again[first.results[i]] = added.results[i];
    }
    out.replace(op, op.origin.phase == Phase::forward ? out.translate(op) : reading_repeats(op));
  }
  return out.finish();
}

std::vector<Value> values_passed_on(const ir::Graph& graph, Phase phase) {
  std::vector<bool> is_read(graph.value_count());
  for (const ir::Op& op : graph.ops()) {
    if (op.origin.phase == Phase::forward || op.origin.phase == phase) continue;
    for (const Value operand : op.operands) is_read[behind_views(graph, operand)] = true;
  }
  std::vector<Value> values;
  for (const ir::Op& op : graph.ops()) {
    if (op.origin.phase != phase || op.kind == ir::OpKind::constant || is_alias(op.kind)) continue;
    std::ranges::copy_if(op.results, std::back_inserter(values),
                         [&](Value x) { return is_read[x]; });
  }
  return values;
}

}  // namespace gradatim::passes
