#include "passes/fusion/merging.h"

#include <algorithm>
#include <map>
#include <utility>

#include "passes/core/rewriter.h"

namespace gradatim::passes {
namespace {

using ir::Op;
using ir::OpKind;
using ir::Value;

// Moving a group keeps its operands or results alive for longer, so it passes only so many
// products, composites and loops: the two of a linear layer's gradient.
constexpr int kMaxLargeOpsPassed = 2;

class GroupMerger {
 public:
  GroupMerger(const ir::Graph& graph, std::vector<Group> groups, const FusionLimits& limits)
      : graph_(graph),
        groups_(std::move(groups)),
        limits_(limits),
        group_of_(graph.ops().size()),
        readers_(graph.value_count()),
        large_ops_before_(1) {
    for (Group& group : groups_) {
      for (const int member : group.members) group_of_[member] = &group;
    }
    for (int position = 0; position < std::ssize(graph.ops()); ++position) {
      const Op& op = graph.ops()[position];
      const bool is_large = op.kind == OpKind::contract || op.body != nullptr;
      large_ops_before_.push_back(large_ops_before_.back() + (is_large ? 1 : 0));
      // Fusion puts a view just before its first reader, and stores last.
      if (info(op.kind).op_class == ir::OpClass::view || op.kind == OpKind::store) continue;
      for (const Value operand : op.operands)
        readers_[behind_views(graph, operand)].push_back(position);
    }
  }

  std::vector<Group> run() && {
    for (Group& group : groups_) {
      while (absorb_a_producer(group)) {
      }
    }
    std::erase_if(groups_, [](const Group& group) { return group.members.empty(); });
    return std::move(groups_);
  }

 private:
  const Op& op_at(int position) const { return graph_.ops()[position]; }
  int time_at(int position) const {
    return group_of_[position] != nullptr ? group_of_[position]->time : position;
  }
  // The group that computes the memory behind `value`, or null.
  Group* maker_of(Value value) const {
    const int position = graph_.position(behind_views(graph_, value));
    return position < 0 ? nullptr : group_of_[position];
  }

  bool absorb_a_producer(Group& group) {
    std::map<int, Group*, std::greater<>> latest_first;
    for (const int member : group.members) {
      for (const Value operand : op_at(member).operands) {
        Group* maker = maker_of(operand);
        if (maker != nullptr && maker != &group) latest_first[maker->time] = maker;
      }
    }
    for (const auto& [time, producer] : latest_first) {
      if (!can_share_kernel(*producer, group)) continue;
      if (can_run_early(group, *producer)) {
        group.time = time;
      } else if (!can_run_late(*producer, group)) {
        continue;
      }
      for (const int member : producer->members) group_of_[member] = &group;
      group.members = members_of(*producer, group);
      if (!group.axis) group.axis = producer->axis;
      producer->members.clear();
      return true;
    }
    return false;
  }

  static std::vector<int> members_of(const Group& a, const Group& b) {
    std::vector<int> all;
    std::ranges::merge(a.members, b.members, std::back_inserter(all));
    return all;
  }

  bool has_phase(const Group& group, Phase phase) const {
    return std::ranges::any_of(group.members,
                               [&](int m) { return op_at(m).origin.phase == phase; });
  }

  bool can_share_kernel(const Group& producer, const Group& reader) const {
    if (producer.shape != reader.shape ||
        (producer.axis && reader.axis && producer.axis != reader.axis) ||
        std::ssize(producer.members) + std::ssize(reader.members) > limits_.ops ||
        large_ops_before_[reader.time] - large_ops_before_[producer.time] > kMaxLargeOpsPassed) {
      return false;
    }
    // The planner chose to recompute these values rather than keep them from the forward pass. An
    // update may wait for all the gradients, and must not hold one back.
    if ((has_phase(producer, Phase::forward) && has_phase(reader, Phase::recompute)) ||
        has_phase(producer, Phase::update) != has_phase(reader, Phase::update)) {
      return false;
    }
    return reads_from_registers(reader, producer) &&
           chained_reductions(members_of(producer, reader)) <= limits_.chained_reductions;
  }

  // A kernel computes no view but the broadcast of a row's value over that row, and takes a random
  // op's key from memory.
  bool reads_from_registers(const Group& reader, const Group& producer) const {
    for (const int member : reader.members) {
      const Op& op = op_at(member);
      for (const Value operand : op.operands) {
        if (maker_of(operand) != &producer) continue;
        if (op.kind == OpKind::random) return false;
        const Value source = behind_views(graph_, operand);
        const Op& view = *graph_.producer(operand);
        if (source != operand && (view.kind != OpKind::broadcast || view.operands[0] != source ||
                                  graph_.type(operand).shape != reader.shape)) {
          return false;
        }
      }
    }
    return true;
  }

  int chained_reductions(const std::vector<int>& members) const {
    std::map<Value, int> depths;
    int deepest = 0;
    for (const int member : members) {
      const Op& op = op_at(member);
      int depth = 0;
      for (const Value operand : op.operands)
        depth = std::max(depth, depths[behind_views(graph_, operand)]);
      depths[op.result()] = depth += info(op.kind).op_class == ir::OpClass::reduction ? 1 : 0;
      deepest = std::max(deepest, depth);
    }
    return deepest;
  }

  // An update stays where it is: any earlier, it might not be able to write in place.
  bool can_run_early(const Group& reader, const Group& producer) const {
    if (has_phase(reader, Phase::update)) return false;
    for (const int member : reader.members) {
      for (const Value operand : op_at(member).operands) {
        const int position = graph_.position(behind_views(graph_, operand));
        if (position < 0 || op_at(position).kind == OpKind::constant) continue;
        if (group_of_[position] != &reader && time_at(position) > producer.time) return false;
      }
    }
    return true;
  }

  bool can_run_late(const Group& producer, const Group& reader) const {
    return std::ranges::all_of(producer.members, [&](int member) {
      return std::ranges::all_of(readers_[op_at(member).result()], [&](int position) {
        return group_of_[position] == &producer || time_at(position) >= reader.time;
      });
    });
  }

  const ir::Graph& graph_;
  std::vector<Group> groups_;
  FusionLimits limits_;
  // For each op.
  std::vector<Group*> group_of_;
  // For each value, the positions of the ops that read its memory.
  std::vector<std::vector<int>> readers_;
  std::vector<int> large_ops_before_;
};

}  // namespace

std::vector<Group> merge_with_producers(const ir::Graph& graph, std::vector<Group> groups,
                                        const FusionLimits& limits) {
  return GroupMerger(graph, std::move(groups), limits).run();
}

}  // namespace gradatim::passes
