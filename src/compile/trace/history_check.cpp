#include "compile/trace/history_check.h"

#include "autodiff/flow.h"

namespace gradatim::detail {

std::vector<Lineage> lineage_of(const std::vector<Tensor*>& arguments) {
  std::vector<Lineage> all;
  all.reserve(arguments.size());
  for (const Tensor* x : arguments) all.push_back({id_of(*x), node_of(*x).slot, ids_reached({*x})});
  return all;
}

HistoryCheck::HistoryCheck(const Trace::Differentiation& differentiation,
                           const Recording& recording)
    : origin_(differentiation.origin), purpose_(recording.trace.options().purpose()) {
  const auto sort_into = [&](Id id, std::vector<std::size_t>& arguments, std::set<Id>& others) {
    const auto argument = std::ranges::find(recording.argument_ids, id);
    if (argument != recording.argument_ids.end()) {
      arguments.push_back(argument - recording.argument_ids.begin());
    } else if (const auto slot = recording.slots.find(id); slot != recording.slots.end()) {
      others.insert(slot->second->id);
    } else if (id < recording.trace.first_node()) {
      others.insert(id);
    }
  };
  for (const Id id : differentiation.targets) sort_into(id, target_arguments_, other_targets_);
  for (const Id id : differentiation.reached) sort_into(id, reached_arguments_, others_reached_);
  // A captured tensor may be the very value that the step reads from a state.
  for (const auto& [id, slot] : recording.slots) {
    is_always_tied_ |=
        others_reached_.contains(slot->id) && other_targets_.contains(id_of(slot->current));
  }
}

void HistoryCheck::run(const std::vector<Lineage>& arguments) const {
  bool is_tied = is_always_tied_;
  for (const std::size_t reached : reached_arguments_) {
    for (const Id id : arguments[reached].reached) {
      is_tied |= other_targets_.contains(id);
      for (const std::size_t target : target_arguments_) {
        is_tied |= target != reached && arguments[target].id == id;
      }
    }
  }
  for (const std::size_t target : target_arguments_) {
    const Lineage& x = arguments[target];
    is_tied |= others_reached_.contains(x.id) || others_reached_.contains(x.slot);
  }
  if (!is_tied) return;
  const ContextGuard guard({.origin = origin_, .op = purpose_});
  reject(
      "this gradient depends on how a tensor was computed outside the step, which a replay does "
      "not see; compute it inside, or pass stop_gradient of it");
}

}  // namespace gradatim::detail
