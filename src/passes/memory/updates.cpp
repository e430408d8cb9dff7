#include "passes/memory/updates.h"

#include <algorithm>
#include <numeric>

#include "passes/core/rewriter.h"

namespace gradatim::passes {
namespace {

using ir::OpKind;
using ir::Value;

bool is_update_kernel(const ir::Op& op) {
  return op.kind == OpKind::fusion && op.origin.phase == Phase::update;
}

// Such a kernel frees no memory by running early, and its other results would have to wait.
bool is_in_scalar_kernel(const ir::Graph& graph, Value value) {
  const ir::Op* op = graph.producer(value);
  return op != nullptr && op->kind == OpKind::fusion && graph.type(value).numel() == 1;
}

bool reduces(const ir::Op& op) {
  return op.kind == OpKind::fusion ? std::ranges::any_of(op.body->graph.ops(), reduces)
                                   : info(op.kind).op_class == ir::OpClass::reduction;
}

// Cheap ops that lead only to stores and outputs.
std::vector<bool> movable_ops(const ir::Graph& graph) {
  std::vector<bool> movable(graph.ops().size());
  std::vector<bool> is_held(graph.value_count());
  for (int position = static_cast<int>(movable.size()) - 1; position >= 0; --position) {
    const ir::Op& op = graph.ops()[position];
    if (op.kind == OpKind::store) continue;
    const ir::OpClass op_class = info(op.kind).op_class;
    const bool is_free = op_class == ir::OpClass::view || op.kind == OpKind::constant;
    const bool is_cheap =
        op_class != ir::OpClass::other || op.kind == OpKind::concat || is_update_kernel(op);
    const bool is_gradient =
        op.origin.phase == Phase::backward || op.origin.phase == Phase::recompute;
    movable[position] = (is_free || (is_cheap && !is_gradient)) &&
                        std::ranges::none_of(op.results, [&](Value x) { return is_held[x]; });
    if (movable[position]) continue;
    for (const Value operand : op.operands) is_held[operand] = true;
  }
  return movable;
}

// For each value, the position of the last immovable op that reads its memory.
std::vector<int> last_fixed_reads(const ir::Graph& graph, const std::vector<bool>& movable) {
  std::vector<int> last(graph.value_count(), -1);
  for (int position = static_cast<int>(movable.size()) - 1; position >= 0; --position) {
    const ir::Op& op = graph.ops()[position];
    if (movable[position] || op.kind == OpKind::store) continue;
    for (std::size_t i = 0; i < op.operands.size(); ++i) {
      const int read = is_alias(op.kind) ? last[alias_of(op, i)] : position;
      last[op.operands[i]] = std::max({last[op.operands[i]], read, position});
    }
  }
  return last;
}

}  // namespace

std::vector<int> order_with_early_updates(const ir::Graph& graph) {
  const std::vector<ir::Op>& ops = graph.ops();
  const int count = static_cast<int>(ops.size());
  const std::vector<bool> movable = movable_ops(graph);

  // An op's time is the position of the immovable op that it runs just after.
  std::vector<int> earliest(count, -1);
  int last_failure = -1;
  for (int position = 0; position < count; ++position) {
    if (may_fail(ops[position])) last_failure = position;
    if (!movable[position]) earliest[position] = position;
    for (const Value operand : ops[position].operands) {
      if (graph.position(operand) >= 0)
        earliest[position] = std::max(earliest[position], earliest[graph.position(operand)]);
    }
  }

  // Stored values and reductions are computed early, and other ops no sooner than those need them.
  // An update that was recorded before the last failure waits for that, or it could not write in
  // place.
  const std::vector<int> last_read = last_fixed_reads(graph, movable);
  std::vector<int> times(count);
  const auto is_store = [&](int position) { return ops[position].kind == OpKind::store; };
  for (int position = 0; position < count; ++position) {
    const bool is_update = movable[position] && ops[position].origin.phase == Phase::update;
    times[position] = is_update || is_store(position) ? std::max(position, last_failure) : position;
  }
  const auto need_by = [&](Value value, int time) {
    const int position = graph.position(value);
    if (position >= 0)
      times[position] = std::min(times[position], std::max(time, earliest[position]));
  };
  for (int position = count - 1; position >= 0; --position) {
    const ir::Op& op = ops[position];
    if (is_store(position) && !is_in_scalar_kernel(graph, op.operands[1]))
      need_by(op.operands[1], std::max(last_failure, last_read[op.operands[0]]));
    if (!movable[position]) continue;
    if (reduces(op)) need_by(op.result(), -1);
    for (const Value operand : op.operands) need_by(operand, times[position]);
  }

  std::vector<int> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int position) {
    return std::pair{times[position], movable[position] || is_store(position)};
  });
  return order;
}

ir::Graph run_updates_early(const ir::Graph& graph) {
  Rewriter out(graph);
  for (const int position : order_with_early_updates(graph)) out.keep(graph.ops()[position]);
  return out.finish();
}

}  // namespace gradatim::passes
