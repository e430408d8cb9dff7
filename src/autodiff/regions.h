// The gradients of nodes that stand for many ops. Each function takes a cotangent for every result,
// and returns a tensor for every input, which is undefined where there is no gradient.
#pragma once

#include "tensor/node.h"

namespace gradatim::detail {

// One composite, "<name>_grad", whose body is derived from the forward one. It has the forward
// attributes and `wanted`; its operands are the forward operands and then the cotangents; its
// results are the wanted gradients, in order.
std::vector<Tensor> composite_vjp(const Node& node, const std::vector<Tensor>& cotangents,
                                  const std::vector<bool>& wanted);

// The values inside a call that the user can hold: its results, and then the forward results that
// it recomputes.
std::vector<Id> values_in(const Node& call);

// One call of a body that is derived once from the forward one. Here a cotangent may be undefined,
// and `wanted` and the gradients go on from the inputs to `values_in`. The body repeats the forward
// ops that it needs, which merge with those of the call once both are inlined. For a checkpoint
// they do not, since all the operands first pass one barrier.
std::vector<Tensor> call_vjp(const Node& node, const std::vector<Tensor>& cotangents,
                             const std::vector<bool>& wanted);

// A scan in the other direction, over the carries that the forward one stacked. Its body repeats
// the forward ops, and `passes::split_scans` later chooses which of them to save instead. Here too
// a cotangent may be undefined.
std::vector<Tensor> scan_vjp(Node& node, const std::vector<Tensor>& cotangents,
                             const std::vector<bool>& wanted);

// Calls the user's rule, and checks what it returns.
std::vector<Tensor> custom_rule_vjp(Node& node, const std::vector<Tensor>& cotangents,
                                    const std::vector<bool>& wanted);

// Places `gradients`, in order, at the positions that are `chosen`. The rest are undefined.
inline std::vector<Tensor> scatter_to(const std::vector<bool>& chosen,
                                      std::vector<Tensor> gradients) {
  std::vector<Tensor> placed(chosen.size());
  auto next = gradients.begin();
  for (std::size_t i = 0; i < chosen.size(); ++i) {
    if (chosen[i]) placed[i] = std::move(*next++);
  }
  return placed;
}

}  // namespace gradatim::detail
