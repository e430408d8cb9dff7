#include "passes/memory/memory_model.h"

#include <algorithm>

#include "passes/composites/accumulate.h"
#include "passes/core/cost.h"
#include "passes/core/rewriter.h"
#include "passes/memory/cheap_ops.h"
#include "passes/memory/updates.h"

namespace gradatim::passes {

using ir::OpClass;
using ir::Value;

namespace {

constexpr int kNoBuffer = -1;

bool needs_memory(const ir::Op& op) { return info(op.kind).op_class == OpClass::other; }

bool adds_in_place(const ir::Op& op) {
  return op.kind == ir::OpKind::scatter_add || is_contract_add(op);
}

std::int64_t peak_inside(const ir::Graph& body, const DeviceSpec& device) {
  // Nothing in a body is recomputed, so every forward value that a later phase reads is saved.
  Saved saved(body.value_count());
  for (const ir::Op& op : body.ops()) {
    if (op.origin.phase == Phase::forward) continue;
    for (const Value operand : op.operands) saved[behind_views(body, operand)] = true;
  }
  return MemoryModel(body, device).estimate(saved).peak_bytes;
}

}  // namespace

MemoryModel::MemoryModel(const ir::Graph& graph, const DeviceSpec& device)
    : graph_(graph),
      order_(order_with_early_updates(graph)),
      repeats_(graph),
      bytes_(graph.value_count()),
      in_memory_(graph.value_count()) {
  for (const ir::Op& op : graph.ops()) {
    seconds_.push_back(estimate_seconds(graph, op, device.rates));
    inner_bytes_.push_back(is_loop(op.kind) ? peak_inside(op.body->graph, device) : 0);
    if (op.kind == ir::OpKind::constant || op.kind == ir::OpKind::stack) continue;
    for (const Value result : op.results) bytes_[result] = graph.type(result).bytes();
    if (op.kind == ir::OpKind::store) bytes_[op.operands[1]] = 0;
    if (!needs_memory(op)) continue;
    for (const Value result : op.results) in_memory_[result] = true;
    for (const Value operand : op.operands) in_memory_[behind_views(graph, operand)] = true;
  }
  for (const Value output : graph.outputs()) bytes_[output] = 0;
  if (device.repeats_cheap_ops) cheap_sources_ = sources_of_cheap_values(graph, Phase::forward);
}

// An op takes two time steps. A kernel may write over an operand that it reads for the last time,
// so its results come only in the second.
void MemoryModel::run(int position, bool is_repeat, const Saved& saved) {
  const ir::Op& op = graph_.ops()[position];
  const bool is_forward = !is_repeat && op.origin.phase == Phase::forward;
  const bool aliases =
      info(op.kind).op_class == OpClass::view ||
      (op.kind == ir::OpKind::optimization_barrier && op.origin.phase != Phase::forward);
  for (std::size_t i = 0; i < op.operands.size(); ++i) {
    const Value operand = op.operands[i];
    const int buffer = buffer_of_[version(operand, !is_forward && repeats_.is_lost(operand))];
    if (aliases) buffer_of_[version(alias_of(op, i), is_repeat)] = buffer;
    if (buffer != kNoBuffer) buffers_[buffer].last = time_;
    if (cheap_sources_.empty() || is_forward || !repeats_.is_lost(operand)) continue;
    for (const Value source : cheap_sources_[operand]) {
      const int held = buffer_of_[version(source, repeats_.is_lost(source))];
      if (held != kNoBuffer) buffers_[held].last = time_;
    }
  }
  const int first = needs_memory(op) && !adds_in_place(op) ? time_ : time_ + 1;
  for (const Value result : op.results) {
    const bool waits = is_repeat && !cheap_sources_.empty() && cheap_sources_[result].empty();
    if (aliases || !(in_memory_[result] || waits || (is_forward && saved[result]))) continue;
    buffer_of_[version(result, is_repeat)] = static_cast<int>(buffers_.size());
    buffers_.push_back({bytes_[result], first, first});
  }
  if (inner_bytes_[position] > 0) buffers_.push_back({inner_bytes_[position], time_, time_});
  time_ += 2;
}

MemoryModel::Estimate MemoryModel::estimate(const Saved& saved) {
  Estimate result;
  repeats_.start(saved);
  buffers_.clear();
  buffer_of_.assign(2 * bytes_.size(), kNoBuffer);
  time_ = 0;
  std::vector<int> ends;
  ends.reserve(order_.size());
  for (const int position : order_) {
    for (const int repeated : repeats_.before(graph_.ops()[position])) {
      run(repeated, /*is_repeat=*/true, saved);
      result.seconds += seconds_[repeated];
    }
    run(position, /*is_repeat=*/false, saved);
    result.seconds += seconds_[position];
    ends.push_back(time_);
  }

  std::vector<std::int64_t> changes(time_ + 1);
  for (const auto& [bytes, first, last] : buffers_) {
    changes[first] += bytes;
    changes[last + 1] -= bytes;
  }
  levels_.assign(order_.size(), 0);
  std::int64_t live = 0;
  for (int i = 0, time = 0; i < std::ssize(order_); ++i) {
    std::int64_t& level = levels_[order_[i]];
    for (; time < ends[i]; ++time) level = std::max(level, live += changes[time]);
    if (level <= result.peak_bytes) continue;
    result.peak_bytes = level;
    result.peak_position = order_[i];
  }
  return result;
}

double MemoryModel::seconds_to_repeat(Value value, const Saved& saved) {
  Saved without = saved;
  without[value] = false;
  repeats_.start(without);
  double seconds = 0;
  for (const int position :
       repeats_.before({.operands = {value}, .origin = {.phase = Phase::backward}})) {
    seconds += seconds_[position];
  }
  return seconds;
}

}  // namespace gradatim::passes
