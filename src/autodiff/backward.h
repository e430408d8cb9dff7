#pragma once

#include <map>
#include <unordered_map>

#include "autodiff/gates.h"
#include "tensor/ancestry.h"

namespace gradatim::detail {

class Callbacks;

// One backward pass. It visits nodes youngest first, and records the ops of each gradient with the
// scope and line of the forward op.
class Backward {
 public:
  // A target is the id of a value, or that of a state slot, which stands for all its snapshots.
  // `gates` are for the body of a scan, and know the cotangents as their seeds.
  Backward(const std::vector<Tensor>& outputs, const std::vector<Tensor>& cotangents,
           std::vector<Id> targets, Gates* gates = nullptr);

  // Undefined if no gradient reached the target.
  Tensor gradient(Id target) const;

 private:
  bool is_target(Id id) const { return std::ranges::binary_search(targets_, id); }
  Tensor cotangent_of(Id id) const;
  bool holds_target(const Node& call) const;
  bool needs_gradient(const Tensor& x) const;
  void mark_dependent_nodes();
  void check_not_compiled(const Node& node) const;
  void check_not_copied(const Node& node) const;
  // The term comes from the cotangent of `source`.
  void accumulate(Id id, const Tensor& term, Id source);
  bool are_alike(Id a, Id b) const {
    return gates_ == nullptr || gates_->kinds_of(a) == gates_->kinds_of(b);
  }
  void call_hooks(const Node& node, const Callbacks& callbacks);
  void propagate(Node& node);
  void propagate_barrier(const Node& node);
  void propagate_region(Node& node);
  void propagate_results_like(Node& node, Id source);

  std::vector<Id> targets_;
  Gates* gates_;
  Ancestry reach_;
  // For each node in `reach_`, whether it was computed from a target.
  std::vector<bool> dependent_;
  std::unordered_map<Id, Tensor> cotangents_;
  // Terms of a target's gradient that arose inside a gradient call which recomputes the target.
  // That call has propagated them already.
  std::multimap<Id, Tensor> passed_on_;
};

}  // namespace gradatim::detail
