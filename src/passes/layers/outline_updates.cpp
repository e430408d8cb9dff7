#include "passes/layers/outline_updates.h"

#include <algorithm>
#include <ranges>

#include "passes/core/rewriter.h"

namespace gradatim::passes {
namespace {

using ir::Op;
using ir::OpKind;
using ir::Value;

class UpdateOutliner {
 public:
  explicit UpdateOutliner(const ir::Graph& graph)
      : graph_(graph),
        out_(graph),
        last_member_(graph.ops().size(), kNoUpdate),
        members_(graph.ops().size()),
        escapes_(graph.value_count()),
        inside_(graph.value_count(), ir::kNoValue) {}

  ir::Graph run() {
    find_updates();
    find_escapes();
    for (int position = 0; position < std::ssize(graph_.ops()); ++position) {
      const int last = last_member_[position];
      if (last == kNoUpdate || members_[last].size() < 2) {
        out_.keep(graph_.ops()[position]);
      } else if (position == last) {
        add_call(members_[last]);
      }
    }
    return out_.finish();
  }

 private:
  static constexpr int kNoUpdate = -1;

  // An update is known by the position of its last op.
  int update_of(Value value) const {
    return graph_.position(value) < 0 ? kNoUpdate : last_member_[graph_.position(value)];
  }

  // A scalar that no update makes, such as a clipping factor, would join them all into one.
  bool is_member(const Op& op) const {
    if (op.origin.phase != Phase::update) return false;
    if (info(op.kind).op_class != ir::OpClass::pointwise) return op.kind == OpKind::call;
    return graph_.type(op.result()).numel() > 1 ||
           std::ranges::any_of(op.operands, [&](Value x) { return update_of(x) != kNoUpdate; });
  }

  // Union-find, in which the root of a set is its last op.
  void find_updates() {
    const int count = static_cast<int>(graph_.ops().size());
    for (int position = 0; position < count; ++position) {
      const Op& op = graph_.ops()[position];
      if (!is_member(op)) continue;
      last_member_[position] = position;
      for (const Value operand : op.operands) {
        if (update_of(operand) == kNoUpdate) continue;
        for (int member = graph_.position(operand); member != position;)
          member = std::exchange(last_member_[member], position);
      }
    }
    for (int& last : std::views::reverse(last_member_)) {
      if (last != kNoUpdate) last = last_member_[last];
    }
    for (int position = 0; position < count; ++position) {
      if (last_member_[position] != kNoUpdate) members_[last_member_[position]].push_back(position);
    }
  }

  // An update that another op reads before it is over stays as it is.
  void find_escapes() {
    for (int position = 0; position < std::ssize(graph_.ops()); ++position) {
      for (const Value operand : graph_.ops()[position].operands) {
        const int update = update_of(operand);
        if (update == kNoUpdate || update == last_member_[position]) continue;
        escapes_[operand] = true;
        if (position < update) members_[update].clear();
      }
    }
    for (const Value output : graph_.outputs()) escapes_[output] = true;
  }

  void add_call(std::span<const int> members) {
    Op call{.kind = OpKind::call, .origin = {.phase = Phase::update}};
    ir::Graph body;
    body.reserve(2 * members.size(), 4 * members.size());
    std::vector<Value> escaping;
    for (const int member : members) {
      const Op& op = graph_.ops()[member];
      copy_into(body, op, call);
      std::ranges::copy_if(op.results, std::back_inserter(escaping),
                           [&](Value x) { return escapes_[x]; });
    }
    body.set_outputs(mapped(escaping, inside_));
    for (const Value value : std::exchange(entered_, {})) inside_[value] = ir::kNoValue;
    if (escaping.empty()) return;

    call.body = make_body(std::move(body));
    const Op& added = out_.graph().add(std::move(call));
    for (std::size_t i = 0; i < escaping.size(); ++i) out_.bind(escaping[i], added.results[i]);
  }

  // A constant or a view of a scalar is copied too, and any other operand becomes one of the
  // call's.
  void copy_into(ir::Graph& body, const Op& op, Op& call) {
    for (const Value operand : op.operands) {
      if (inside_[operand] != ir::kNoValue) continue;
      const Op* maker = graph_.producer(operand);
      const bool is_view = maker != nullptr && info(maker->kind).op_class == ir::OpClass::view;
      if ((is_view && graph_.type(maker->operands[0]).numel() == 1) ||
          (maker != nullptr && maker->kind == OpKind::constant)) {
        copy_into(body, *maker, call);
      } else {
        enter(operand, body.add_input(graph_, operand));
        call.operands.push_back(out_[operand]);
      }
    }
    const Op& added = body.add(with_operands_mapped(op, inside_), graph_);
    for (std::size_t i = 0; i < op.results.size(); ++i) enter(op.results[i], added.results[i]);
  }

  void enter(Value value, Value inside) { inside_[entered_.emplace_back(value)] = inside; }

  const ir::Graph& graph_;
  Rewriter out_;
  // For each op: the update that it is part of, and if it is the last of one, all its ops.
  std::vector<int> last_member_;
  std::vector<SmallVector<int, 2>> members_;
  std::vector<bool> escapes_;
  // What some values are in the body that is being built.
  std::vector<Value> inside_;
  std::vector<Value> entered_;
};

}  // namespace

ir::Graph outline_updates(const ir::Graph& graph) { return UpdateOutliner(graph).run(); }

}  // namespace gradatim::passes
