// What a whole step saves for its backward pass, and what it computes again.
#pragma once

#include "ir/graph.h"

namespace gradatim::passes {

// For each value, whether the forward pass keeps it for the ops of later phases.
using Saved = std::vector<bool>;

// The fastest choice: the minimum cut of split.h.
Saved choose_saved(const ir::Graph& graph);

// Goes through a graph's ops, and says which forward ops to run again before each. None is run
// more than twice in all.
class Repeats {
 public:
  explicit Repeats(const ir::Graph& graph);

  void start(const Saved& saved);
  // Whether a later phase cannot read the forward pass's own `value`.
  bool is_lost(ir::Value value) const {
    const ir::Value source = sources_[value];
    return source != ir::kNoValue && !(*saved_)[source];
  }
  // Their positions, ascending. The list lasts until the next call.
  const std::vector<int>& before(const ir::Op& op);

 private:
  const ir::Graph& graph_;
  // The forward value that each value is, or is a view of. kNoValue if it is always at hand.
  std::vector<ir::Value> sources_;
  const Saved* saved_ = nullptr;
  std::vector<bool> is_repeated_;
  std::vector<int> found_;
};

// Makes later phases read only the saved values of the forward pass. The others are computed again
// just before their first such reader. No CSE may follow. With nothing saved,
//
//   graph(%x: f32[8], %dy: f32[8]) {
//     %y = exp %x; %dx = mul %dy, %y @("", backward, "", 0)
//     return %y, %dx }
//
// becomes
//
//   graph(%x: f32[8], %dy: f32[8]) {
//     %y = exp %x; %again = exp %x; %dx = mul %dy, %again
//     return %y, %dx }
[[nodiscard]] ir::Graph recompute(const ir::Graph& graph, const Saved& saved);

// The values of such a graph that one phase makes and a later one reads, ascending: what is saved,
// or for Phase::recompute what is computed again. None is a view or a constant.
std::vector<ir::Value> values_passed_on(const ir::Graph& graph, Phase phase);

}  // namespace gradatim::passes
