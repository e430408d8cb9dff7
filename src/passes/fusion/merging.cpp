#include "passes/fusion/merging.h"

#include <algorithm>
#include <map>
#include <set>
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
      if (!limits_.merges_with_producers && !group.reduces_columns()) continue;
      while (absorb_a_producer(group)) {
      }
    }
    for (Group& group : groups_) {
      if (is_sum_across_rows(group)) move_terms_to_rows(group);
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
    const bool is_allowed =
        limits_.merges_with_producers || (producer.reduces_columns() && reader.reduces_columns());
    if (!is_allowed || producer.shape != reader.shape ||
        (producer.axis && reader.axis && producer.axis != reader.axis) ||
        std::ssize(producer.members) + std::ssize(reader.members) > limits_.ops ||
        large_ops_before_[reader.time] - large_ops_before_[producer.time] > kMaxLargeOpsPassed) {
      return false;
    }
    // The planner chose to recompute these values rather than keep them from the forward pass,
    // while other work runs. An update may wait for all the gradients, and must not hold one back.
    const bool passes_work = large_ops_before_[reader.time] > large_ops_before_[producer.time];
    if ((has_phase(producer, Phase::forward) && has_phase(reader, Phase::recompute) &&
         passes_work) ||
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

  // ---- Sums across rows

  static std::int64_t last_axis(const Group& group) { return std::ssize(group.shape) - 1; }

  bool is_term(int member, const Group& group) const {
    return graph_.type(op_at(member).result()).shape == group.shape;
  }

  // Whether the group computes terms, and then only adds them up across the rows.
  bool is_sum_across_rows(const Group& group) const {
    if (group.members.empty() || !group.axis || group.axis == last_axis(group) ||
        group.shape[*group.axis] % 2 != 0 || group.shape.back() > limits_.longest_summed_row) {
      return false;
    }
    return std::ranges::all_of(group.members, [&](int member) {
      const Op& op = op_at(member);
      if (info(op.kind).op_class == ir::OpClass::reduction) {
        const Value term = op.operands[0];
        return op.kind == OpKind::reduce_sum && maker_of(term) == &group &&
               readers_[term].size() == 1;
      }
      return !is_term(member, group) || std::ranges::none_of(op.operands, [&](Value operand) {
        return maker_of(operand) == &group && behind_views(graph_, operand) != operand;
      });
    });
  }

  // The nearby groups that reduce the rows, and read or make a whole operand of `sums`. Those that
  // have the most in common with it come first.
  std::vector<Group*> row_groups_near(const Group& sums) const {
    std::map<int, std::pair<std::int64_t, Group*>> by_time;
    for (const int member : sums.members) {
      for (const Value operand : op_at(member).operands) {
        const Value source = behind_views(graph_, operand);
        if (graph_.type(source).numel() != numel(sums.shape)) continue;
        std::set<Group*> users{maker_of(source)};
        for (const int reader : readers_[source]) users.insert(group_of_[reader]);
        for (Group* user : users) {
          if (user == nullptr || user->shape != sums.shape || user->axis != last_axis(sums) ||
              std::abs(large_ops_before_[user->time] - large_ops_before_[sums.time]) >
                  kMaxLargeOpsPassed) {
            continue;
          }
          by_time.try_emplace(user->time, 0, user).first->second.first +=
              graph_.type(source).bytes();
        }
      }
    }
    std::vector<Group*> found;
    for (const auto& [time, entry] : by_time) found.push_back(entry.second);
    std::ranges::stable_sort(found, std::greater{},
                             [&](const Group* group) { return by_time.at(group->time).first; });
    return found;
  }

  void move_terms_to_rows(Group& sums) {
    Group terms;
    std::ranges::copy_if(sums.members, std::back_inserter(terms.members),
                         [&](int member) { return is_term(member, sums); });
    terms.time = terms.members.back();
    for (Group* rows : row_groups_near(sums)) {
      if (std::ssize(rows->members) + std::ssize(terms.members) > limits_.ops ||
          has_phase(*rows, Phase::forward) != has_phase(sums, Phase::forward)) {
        continue;
      }
      // The rows must run before the sums.
      const bool is_before = rows->time < sums.time;
      if (is_before ? !can_run_early(sums, *rows) || !reads_from_registers(sums, *rows)
                    : terms.time >= sums.time || !can_run_early(sums, terms) ||
                          !can_run_early(*rows, terms)) {
        continue;
      }
      if (!is_before) rows->time = terms.time;
      for (const int member : terms.members) group_of_[member] = rows;
      rows->members = members_of(*rows, terms);
      std::erase_if(sums.members, [&](int member) { return group_of_[member] == rows; });
      return;
    }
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
