#include "passes/fusion/grouping.h"

#include <algorithm>
#include <utility>

namespace gradatim::passes {
namespace {

using ir::Op;
using ir::OpClass;
using ir::OpKind;
using ir::Value;

constexpr int kNone = -1;

OpClass class_of(const Op& op) { return info(op.kind).op_class; }

bool is_fusible(const Op& op) {
  return op.kind != OpKind::constant && class_of(op) != OpClass::view &&
         class_of(op) != OpClass::other;
}

// The shape and axis of a reduction. Its result, and pointwise ops on that, have an element per
// row.
struct Rows {
  Shape shape;
  std::int64_t axis;
};

// One read of a value, which may be through views.
struct Use {
  int time;
  int group = kNone;
  // Reductions between the reader and the results of its group.
  int depth = 0;
  // Whether the value is needed in memory, or else the one broadcast that it is read through.
  bool in_memory = false;
  const Op* broadcast = nullptr;
};

class Grouper {
 public:
  Grouper(const ir::Graph& graph, const FusionLimits& limits)
      : graph_(graph),
        limits_(limits),
        uses_(graph.value_count()),
        group_of_(graph.ops().size(), kNone) {}

  std::vector<Group> run() {
    find_rows();
    const int end = static_cast<int>(graph_.ops().size());
    for (const Value output : graph_.outputs()) uses_[output].push_back({.time = end});
    for (int position = end - 1; position >= 0; --position) visit(position);
    std::ranges::reverse(groups_);
    for (int& group : group_of_) {
      if (group != kNone) group = static_cast<int>(groups_.size()) - 1 - group;
    }
    merge_siblings();
    std::erase_if(groups_, [](const Group& group) { return group.members.empty(); });
    for (Group& group : groups_) std::ranges::sort(group.members);
    return std::move(groups_);
  }

 private:
  const Shape& shape(Value value) const { return graph_.type(value).shape; }

  void find_rows() {
    rows_.resize(graph_.value_count());
    for (const Op& op : graph_.ops()) {
      if (class_of(op) == OpClass::reduction) {
        rows_[op.result()] = Rows{shape(op.operands[0]), op.attributes.integers("axes").front()};
      } else if (class_of(op) == OpClass::pointwise) {
        for (const Value operand : op.operands) {
          if (rows_[operand]) rows_[op.result()] = rows_[operand];
        }
      }
    }
  }

  // Readers come first, so an op can join the one that runs earliest: no cycle can then form.
  void visit(int position) {
    const Op& op = graph_.ops()[position];
    if (class_of(op) == OpClass::view) {
      for (Use use : uses_[op.result()]) {
        use.in_memory |= use.broadcast != nullptr || op.kind != OpKind::broadcast;
        use.broadcast = &op;
        uses_[op.operands[0]].push_back(use);
      }
      return;
    }
    Use use{.time = op.kind == OpKind::store ? static_cast<int>(graph_.ops().size()) : position};
    if (is_fusible(op)) {
      const std::optional<Use> joined = join_reader(op);
      use = joined ? *joined : start_group(op, position);
      groups_[use.group].members.push_back(position);
      group_of_[position] = use.group;
    }
    for (const Value operand : op.operands) {
      // A key is one element, whatever the shape of the group.
      use.in_memory = op.kind == OpKind::random && operand == op.operands[0];
      uses_[operand].push_back(use);
    }
  }

  Use start_group(const Op& op, int position) {
    Group group{.shape = shape(op.result()), .time = position};
    const bool reduces = class_of(op) == OpClass::reduction;
    if (reduces) {
      group.shape = shape(op.operands[0]);
      group.axis = op.attributes.integers("axes").front();
    }
    groups_.push_back(std::move(group));
    return {position, static_cast<int>(groups_.size()) - 1, reduces ? 1 : 0};
  }

  std::optional<Use> join_reader(const Op& op) {
    const std::vector<Use>& uses = uses_[op.result()];
    if (uses.empty()) return {};
    const Use first = std::ranges::min(uses, {}, &Use::time);
    if (first.group == kNone) return {};
    Group& group = groups_[first.group];
    if (std::ssize(group.members) >= limits_.ops) return {};

    const std::optional<Rows>& rows = rows_[op.result()];
    const bool reduces = class_of(op) == OpClass::reduction;
    bool needs_rows = reduces;
    int depth = 0;
    for (const Use& use : uses) {
      if (use.group != first.group) continue;
      depth = std::max(depth, use.depth);
      if (use.in_memory) return {};
      if (use.broadcast == nullptr) continue;
      // The only view that a group computes broadcasts a value over the row that it came from.
      if (!rows || shape(use.broadcast->result()) != rows->shape || group.shape != rows->shape) {
        return {};
      }
      needs_rows = true;
    }
    depth += reduces ? 1 : 0;
    if (depth > limits_.chained_reductions) return {};
    if (needs_rows && rows) {
      if (group.axis && (group.axis != rows->axis || group.shape != rows->shape)) return {};
      // The group takes this op's shape. Members that read only its result run once for each row.
      group.shape = rows->shape;
      group.axis = rows->axis;
    }
    return Use{group.time, first.group, depth};
  }

  // When the memory behind `value` is written.
  int time_of(Value value) const {
    const Op* op = graph_.producer(value);
    while (op != nullptr && class_of(*op) == OpClass::view) {
      value = op->operands[0];
      op = graph_.producer(value);
    }
    if (op == nullptr || op->kind == OpKind::constant) return kNone;
    const int position = graph_.position(value);
    return group_of_[position] == kNone ? position : groups_[group_of_[position]].time;
  }

  bool is_worth_sharing(Value value, const Group& group) const {
    // Kernels that unpack bytes write far more than they read, and should run as late as they can.
    if (graph_.type(value).dtype == DType::u8) return false;
    const Op* op = graph_.producer(value);
    return shape(value) == group.shape && numel(group.shape) > 1 &&
           (op == nullptr || (op->kind != OpKind::constant && op->kind != OpKind::broadcast));
  }

  bool can_merge(const Group& early, const Group& late) const {
    return early.shape == late.shape && early.axis == late.axis &&
           std::ssize(early.members) + std::ssize(late.members) <= limits_.ops &&
           graph_.ops()[early.time].origin.phase == graph_.ops()[late.time].origin.phase;
  }

  // A group moves up into the last one that read the same tensor, if all that it needs is ready by
  // then, so that the tensor is read once. Groups are in order of time.
  void merge_siblings() {
    std::vector<int> last_reader(graph_.value_count(), kNone);
    for (int index = 0; index < std::ssize(groups_); ++index) {
      Group& group = groups_[index];
      std::vector<Value> shared;
      int ready = kNone;
      int sibling = kNone;
      for (const int member : group.members) {
        for (const Value operand : graph_.ops()[member].operands) {
          const int time = time_of(operand);
          if (time == group.time) continue;
          ready = std::max(ready, time);
          if (!is_worth_sharing(operand, group)) continue;
          shared.push_back(operand);
          sibling = std::max(sibling, last_reader[operand]);
        }
      }
      const bool merges =
          sibling != kNone && ready < groups_[sibling].time && can_merge(groups_[sibling], group);
      for (const Value operand : shared) last_reader[operand] = merges ? sibling : index;
      if (!merges) continue;
      for (const int member : std::exchange(group.members, {})) {
        groups_[sibling].members.push_back(member);
        group_of_[member] = sibling;
      }
    }
  }

  const ir::Graph& graph_;
  FusionLimits limits_;
  std::vector<std::optional<Rows>> rows_;
  std::vector<std::vector<Use>> uses_;
  std::vector<int> group_of_;
  std::vector<Group> groups_;
};

}  // namespace

std::vector<Group> group_ops(const ir::Graph& graph, const FusionLimits& limits) {
  return Grouper(graph, limits).run();
}

}  // namespace gradatim::passes
