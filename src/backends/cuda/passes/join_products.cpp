#include "backends/cuda/passes/join_products.h"

#include <algorithm>
#include <list>
#include <map>
#include <ranges>

#include "backends/cuda/passes/joinable_products.h"
#include "passes/core/rewriter.h"
#include "passes/scan/invariants.h"

namespace gradatim::cuda {
namespace {

using ir::Op;
using ir::OpKind;
using ir::Value;

// For each forward value, whether a later phase reads it from memory as it is, so that it is saved.
std::vector<bool> read_after_forward(const ir::Graph& graph) {
  std::vector<bool> is_read(graph.value_count());
  for (const Op& op : graph.ops()) {
    if (op.origin.phase == Phase::forward || info(op.kind).op_class != ir::OpClass::other) continue;
    for (const Value operand : op.operands) {
      const Value source = passes::behind_views(graph, operand);
      const Op* producer = graph.producer(source);
      if (producer != nullptr && producer->origin.phase == Phase::forward) is_read[source] = true;
    }
  }
  return is_read;
}

// Copies the graph in order. A join is made when its last member comes; until then its other
// members wait, and so do their readers.
class ProductJoiner {
 public:
  ProductJoiner(const ir::Graph& graph, std::span<const Value> hoisted)
      : graph_(graph),
        out_(graph),
        joins_(find_joinable_products(graph, hoisted)),
        is_saved_(read_after_forward(graph)),
        is_absorbed_(graph.value_count()) {
    for (const ProductJoin& join : joins_) {
      for (const Op* member : join.members) join_of_[member] = &join;
    }
  }

  ir::Graph run() && {
    for (const Op& op : graph_.ops()) {
      waiting_.push_back(&op);
      while (add_ready_ops(op)) {
      }
    }
    return out_.finish();
  }

 private:
  bool is_known(Value value) const { return out_[value] != ir::kNoValue || is_absorbed_[value]; }
  bool has_operands(const Op& op) const {
    return std::ranges::all_of(op.operands, [&](Value value) { return is_known(value); });
  }

  // Returns whether it made a join, which an op earlier in the list may have waited for.
  bool add_ready_ops(const Op& latest) {
    bool effect_waits = false;
    for (auto next = waiting_.begin(); next != waiting_.end();) {
      const Op& op = **next;
      if (const auto entry = join_of_.find(&op); entry != join_of_.end()) {
        const ProductJoin& join = *entry->second;
        const auto is_ready = [&](const Op* m) { return m <= &latest && has_operands(*m); };
        if (std::ranges::all_of(join.members, is_ready)) {
          add_join(join);
          for (const Op* member : join.members) waiting_.remove(member);
          return true;
        }
      } else if (has_operands(op) && !(effect_waits && is_effect(op.kind))) {
        add_op(op);
        next = waiting_.erase(next);
        continue;
      }
      effect_waits |= is_effect(op.kind);
      ++next;
    }
    return false;
  }

  // An addition passes over a term that a joined product has absorbed.
  void add_op(const Op& op) {
    if (op.kind != OpKind::add || (!is_absorbed_[op.operands[0]] && !is_absorbed_[op.operands[1]]))
      return out_.keep(op);
    const Value other = op.operands[is_absorbed_[op.operands[0]] ? 1 : 0];
    out_.bind(op.result(), out_[other]);
    is_absorbed_[op.result()] = is_absorbed_[other];
  }

  // Each phase makes its own concat. One that served both would be saved, while its parts, the
  // converted weights, can be computed again.
  Value joined_operand(const ProductJoin& join, int operand) {
    const Op& first = *join.members[0];
    const int axis = axis_of_letter(first, operand, join.letter);
    if (axis < 0) return out_[first.operands[operand]];
    std::vector<Value> parts;
    for (const Op* member : join.members) parts.push_back(out_[member->operands[operand]]);
    const auto [entry, is_new] = concats_.try_emplace({first.origin.phase, axis, parts});
    if (is_new) entry->second = builder(first).add(OpKind::concat, parts, {{"axis", axis}});
    return entry->second;
  }

  void add_join(const ProductJoin& join) {
    const Op& first = *join.members[0];
    const Value a = joined_operand(join, 0);
    const Value b = joined_operand(join, 1);
    const Value product = builder(first).add(OpKind::contract, {a, b}, first.attributes);
    const int axis = axis_of_letter(first, /*term=*/2, join.letter);
    if (axis >= 0) return bind_slices(join, product, axis);
    out_.bind(first.result(), product);
    for (const Op* member : join.members | std::views::drop(1))
      is_absorbed_[member->result()] = true;
  }

  // A saved slice would keep the whole product alive, so a small one is copied out.
  void bind_slices(const ProductJoin& join, Value product, int axis) {
    std::int64_t saved_bytes = 0;
    for (const Op* member : join.members)
      saved_bytes += is_saved_[member->result()] ? graph_.type(member->result()).bytes() : 0;
    const bool copies_saved = 2 * saved_bytes <= out_.graph().type(product).bytes();

    std::int64_t start = 0;
    for (const Op* member : join.members) {
      const std::int64_t size = graph_.type(member->result()).shape[axis];
      Value part = builder(*member).slice(product, start, size, axis);
      if (copies_saved && is_saved_[member->result()])
        part = builder(*member).add(OpKind::concat, {part}, {{"axis", axis}});
      out_.bind(member->result(), part);
      start += size;
    }
  }

  passes::Builder builder(const Op& like) { return {out_.graph(), like.origin}; }

  const ir::Graph& graph_;
  passes::Rewriter out_;
  std::vector<ProductJoin> joins_;
  std::map<const Op*, const ProductJoin*> join_of_;
  std::vector<bool> is_saved_;
  std::vector<bool> is_absorbed_;
  std::list<const Op*> waiting_;
  std::map<std::tuple<Phase, int, std::vector<Value>>, Value> concats_;
};

}  // namespace

ir::Graph join_products(const ir::Graph& graph) { return ProductJoiner(graph, {}).run(); }

ir::Graph join_products_in_scans(const ir::Graph& graph) {
  const auto join_in_body = [](passes::Builder& out, ir::Scan scan) {
    const ir::Graph joined = ProductJoiner(scan.graph(), scan.inputs().consts).run();
    scan.body = make_body(join_products_in_scans(joined));
    return out.add(scan);
  };
  return passes::hoist_invariants(passes::rewrite_scans(graph, join_in_body));
}

}  // namespace gradatim::cuda
