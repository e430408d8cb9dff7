// The plain loop skips the gradient of a value in a step where nothing uses it. A scan's backward
// body serves all the steps, so it passes a cotangent of zero there instead, and zero times an
// infinite derivative is NaN. A gate drops such a term before it is added to a real one.
#pragma once

#include <map>
#include <unordered_map>

#include "tensor/node.h"

namespace gradatim::detail {

// The steps of a scan fall into a few kinds, by which values get a gradient in them. This has an
// entry for each kind.
using StepKinds = std::vector<bool>;

// Tracks in which kinds of step each value of a scan's body gets a gradient.
class Gates {
 public:
  void add_seed(const Tensor& seed, StepKinds kinds) { kinds_[id_of(seed)] = std::move(kinds); }
  // A bool input of the body that is false in all other steps. The flags of a backward scan are
  // such inputs when it is differentiated in turn: no gradient passes a gate that is shut.
  void add_switch(const Tensor& input, StepKinds on) { switches_[id_of(input)] = std::move(on); }

  // The cotangent of `value`, from its `total` so far, which may be undefined, and a `term` that
  // comes from the cotangent of `source`.
  Tensor accumulate(Id value, const Tensor& total, const Tensor& term, Id source);
  // The finished cotangent of `value`, with zeros in the steps where it has none.
  Tensor finish(Id value, const Tensor& total);
  // The steps in which `value` has a cotangent. Empty if none has been accumulated.
  StepKinds kinds_of(Id value) const;

  // The placeholders that the gates read. Each must be true in the steps of its kinds.
  const std::map<StepKinds, Tensor>& flags() const { return flags_; }

 private:
  // `x` is meaningful in the steps of `own`, and is about to be used in those of `used`.
  Tensor gated(const Tensor& x, const StepKinds& own, const StepKinds& used);

  // Those of `source`, less the steps in which a switch makes `term` zero.
  StepKinds kinds_of_term(const Tensor& term, Id source) const;

  std::unordered_map<Id, StepKinds> kinds_, switches_;
  std::map<StepKinds, Tensor> flags_;
};

}  // namespace gradatim::detail
