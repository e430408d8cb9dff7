#pragma once

#include <set>

#include "compile/trace/recording.h"

namespace gradatim::detail {

// An argument's history: its id, its slot if it is a state's value, and the ids that its gradient
// would reach.
struct Lineage {
  Id id;
  Id slot;
  std::vector<Id> reached;
};
std::vector<Lineage> lineage_of(const std::vector<Tensor*>& arguments);

// A replayed gradient stops at the step's arguments. This detects a call for which that is wrong,
// because an argument was computed from a target of the gradient.
class HistoryCheck {
 public:
  HistoryCheck(const Trace::Differentiation& differentiation, const Recording& recording);

  // Throws on such a call.
  void run(const std::vector<Lineage>& arguments) const;

 private:
  ir::Origin origin_;
  std::string_view purpose_;
  // Arguments by position; the rest as the ids of tensors and slots.
  std::vector<std::size_t> target_arguments_;
  std::set<Id> other_targets_;
  std::vector<std::size_t> reached_arguments_;
  std::set<Id> others_reached_;
  bool is_always_tied_ = false;
};

}  // namespace gradatim::detail
