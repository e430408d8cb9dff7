#include "passes/fusion/repeating.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "passes/core/rewriter.h"

namespace gradatim::passes {
namespace {

using ir::Op;
using ir::OpKind;
using ir::Value;

// About the additions that fit in the time of storing a vector of this tensor and loading it again.
// A small one, such as a scan's state, stays in the cache.
int most_repeated_work(const ir::Type& type) {
  constexpr std::int64_t kCachedBytes = 256 << 10;
  return type.bytes() <= kCachedBytes ? 1 : 24;
}

int work_of(OpKind kind) {
  if (kind == OpKind::div || kind == OpKind::sqrt) return 6;
  const bool is_function = (kind >= OpKind::exp && kind <= OpKind::sigmoid) ||
                           (kind >= OpKind::rem && kind <= OpKind::atan2);
  return is_function ? 16 : 1;
}

class MemberRepeater {
 public:
  MemberRepeater(const ir::Graph& graph, std::vector<Group> groups, const FusionLimits& limits)
      : graph_(graph),
        groups_(std::move(groups)),
        limits_(limits),
        maker_(graph.value_count()),
        readers_(graph.value_count()),
        is_pinned_(graph.value_count()),
        is_state_(graph.value_count()) {
    for (Group& group : groups_) {
      for (const int member : group.members) maker_[graph.ops()[member].result()] = &group;
    }
    for (const Value output : graph.outputs()) is_pinned_[output] = true;
    for (const Op& op : graph.ops()) note_reads(op);
  }

  std::vector<Group> run() && {
    for (Value value = 0; value < graph_.value_count(); ++value) {
      if (is_candidate(value)) try_repeating(value);
    }
    for (Group* group : relieved_) drop_unused_members(*group);
    std::erase_if(groups_, [](const Group& group) { return group.members.empty(); });
    return std::move(groups_);
  }

 private:
  // The ops that compute a value, and the operands that they read from memory.
  struct Recipe {
    std::set<int> ops;
    std::set<Value> sources;
    int work = 0;
  };

  void note_reads(const Op& op) {
    if (op.kind == OpKind::store) is_state_[op.operands[0]] = true;
    Group* reader = op.results.empty() ? nullptr : maker_[op.result()];
    for (const Value operand : op.operands) {
      std::vector<Group*>& readers = readers_[operand];
      if (reader == nullptr || op.kind == OpKind::random) {
        is_pinned_[operand] = true;
      } else if (maker_[operand] != nullptr && reader != maker_[operand] &&
                 std::ranges::count(readers, reader) == 0) {
        readers.push_back(reader);
      }
    }
  }

  bool is_stored(Value value) const {
    return maker_[value] == nullptr || is_pinned_[value] || !readers_[value].empty();
  }

  bool is_candidate(Value value) const {
    const std::vector<Group*>& readers = readers_[value];
    if (is_pinned_[value] || readers.empty()) return false;
    const auto sweeps_it = [&](const Group* g) { return g->shape == graph_.type(value).shape; };
    const auto sums = [](const Group* g) { return g->reduces_columns(); };
    return sweeps_it(maker_[value]) && std::ranges::all_of(readers, sweeps_it) &&
           (sums(maker_[value]) || std::ranges::any_of(readers, sums));
  }

  // False if that is too much work.
  bool add_to_recipe(Value value, Recipe& recipe, int most_work) const {
    const Op& op = *graph_.producer(value);
    if (!recipe.ops.insert(graph_.position(value)).second) return true;
    recipe.work += work_of(op.kind);
    if (info(op.kind).op_class != ir::OpClass::pointwise || recipe.work > most_work) return false;
    return std::ranges::all_of(op.operands, [&](Value operand) {
      if (!is_stored(operand)) return add_to_recipe(operand, recipe, most_work);
      recipe.sources.insert(operand);
      return true;
    });
  }

  // Nothing for a constant, or for a broadcast of what is much smaller.
  std::int64_t bytes_behind(Value value) const {
    constexpr std::int64_t kSmallShare = 8;
    const Value source = behind_views(graph_, value);
    const Op* op = graph_.producer(source);
    if (op != nullptr && op->kind == OpKind::constant) return 0;
    const ir::Type& type = graph_.type(source);
    return type.numel() * kSmallShare <= graph_.type(value).numel() ? 0 : type.bytes();
  }

  bool gains(const Group& reader, Value value, const Recipe& recipe) const {
    if (std::ssize(reader.members) + std::ssize(recipe.ops) > limits_.ops) return false;
    std::set<Value> unread = recipe.sources;
    for (const int member : reader.members) {
      for (const Value operand : graph_.ops()[member].operands) unread.erase(operand);
    }
    std::int64_t bytes = 0;
    for (const Value source : unread) {
      // A later read of a state could keep its update from writing in place.
      if (is_state_[behind_views(graph_, source)] && bytes_behind(source) > 0) return false;
      bytes += bytes_behind(source);
    }
    return bytes <= graph_.type(value).bytes();
  }

  void try_repeating(Value value) {
    Recipe recipe;
    const auto is_gain = [&](const Group* reader) { return gains(*reader, value, recipe); };
    if (!add_to_recipe(value, recipe, most_repeated_work(graph_.type(value))) ||
        !std::ranges::all_of(readers_[value], is_gain)) {
      return;
    }
    for (Group* reader : std::exchange(readers_[value], {})) {
      std::vector<int> members;
      std::ranges::set_union(reader->members, recipe.ops, std::back_inserter(members));
      reader->members = std::move(members);
    }
    relieved_.insert(maker_[value]);
  }

  void drop_unused_members(Group& group) const {
    std::set<Value> read;
    std::vector<int> kept;
    for (const int member : std::views::reverse(group.members)) {
      const Op& op = graph_.ops()[member];
      if (!is_stored(op.result()) && !read.contains(op.result())) continue;
      kept.push_back(member);
      read.insert(op.operands.begin(), op.operands.end());
    }
    group.members.assign(kept.rbegin(), kept.rend());
  }

  const ir::Graph& graph_;
  std::vector<Group> groups_;
  FusionLimits limits_;
  // For each value: its first group, and the others that read it from memory.
  std::vector<Group*> maker_;
  std::vector<std::vector<Group*>> readers_;
  // Whether it is an output, or is read by a view or by an op that no group holds.
  std::vector<bool> is_pinned_;
  std::vector<bool> is_state_;
  // The groups that store less than they did.
  std::set<Group*> relieved_;
};

}  // namespace

std::vector<Group> repeat_cheap_members(const ir::Graph& graph, std::vector<Group> groups,
                                        const FusionLimits& limits) {
  return MemberRepeater(graph, std::move(groups), limits).run();
}

}  // namespace gradatim::passes
